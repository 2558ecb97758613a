"""What `networks.Custom` needs to run a model from Flax, Equinox or plain JAX.

`linen`, `nnx` and `equinox` each import their library, and are imported only if the user's program
has imported it.
"""
