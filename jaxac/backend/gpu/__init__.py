"""Compiles a scan of one run's steps to a single GPU kernel, with the run's state in registers."""
