"""Agents with a linear critic. Equation numbers are those of Zhang et al. (2016)."""
