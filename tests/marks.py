"""Selects the members of a parametrised family that `make test` runs."""

import pytest


def mark_slow(*values, **options):
    """Returns one parameter set, marked as slow."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def mark_slow_except(values, *fast_values):
    """Returns `values` as parameters, of which those not in `fast_values` are marked as slow."""
    return [value if value in fast_values else mark_slow(value) for value in values]
