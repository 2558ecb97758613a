"""Expands a request into settings, runs and the outputs to record."""
