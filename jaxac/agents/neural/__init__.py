"""Agents whose actor and critic are neural networks."""
