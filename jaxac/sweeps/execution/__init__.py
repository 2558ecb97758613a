"""Computes runs on devices, worker threads and hosts."""
