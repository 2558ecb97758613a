"""`check_env`: validation of a user-defined environment."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.core import Env
from jaxac.envs.episodes import Trajectory, find_outside_bounds, record_random_episodes
from jaxac.envs.protocol import check_protocol


def check_env(env: Env) -> None:
    """Validates `env` by running a few short episodes with random actions.

    Raises an error for defects that would break training, and warns about probable mistakes.

    >>> from jaxac import envs
    >>> check_env(envs.Pendulum())
    """
    if not isinstance(env, Env):
        hint = f"write {env.__name__}()" if isinstance(env, type) else "subclass jaxac.Env"
        raise TypeError(f"env must be an Env instance; got {env!r}; {hint}")
    name, run_episodes = type(env).__name__, functools.partial(record_random_episodes, env)
    check_protocol(env)

    # The second `jit` traces again, which exposes randomness from outside JAX.
    compiled = jax.jit(run_episodes)
    with env.open_host_session():
        episodes, negated_episodes = compiled(1.0), compiled(-1.0)
        retraced_episodes = jax.jit(lambda x: run_episodes(x))(1.0)
    for quantity, values in (
        ("observation", episodes.obs),
        ("observation", episodes.next_obs),
        ("reward", episodes.reward),
    ):
        if len(non_finite_indices := np.argwhere(~np.isfinite(values))):
            episode, step = non_finite_indices[0, :2]
            raise ValueError(
                f"{name} returned {quantity} {values[episode, step]} at step {step + 1} of an "
                "episode; observations and rewards must be finite"
            )
    if not _are_outputs_equal(episodes, retraced_episodes):
        raise ValueError(
            f"{name} returned different results for the same key and actions; draw all randomness "
            "from the key, with jax.random, and store all mutable data in the state"
        )

    obs, space = (
        np.vstack([episodes.obs[episodes.valid], episodes.next_obs[episodes.valid]]),
        env.observation_space,
    )
    if len(out_of_bounds_indices := np.argwhere(find_outside_bounds(obs, space))):
        row, dimension = out_of_bounds_indices[0]
        _warn(
            f"{name}'s observation {dimension} reached {obs[row, dimension]:g}, outside its bounds "
            f"[{space.low[dimension]:g}, {space.high[dimension]:g}]; features cover only "
            "observation_space"
        )
    if episodes.terminated[:, 0].all() and env.max_steps > 1:
        _warn(
            f"{name} terminated every episode at its first step, with max_steps={env.max_steps}; "
            "if that is intended, set max_steps=1"
        )
    if len(env.observation_names) not in (0, space.size):
        _warn(
            f"{name} has {len(env.observation_names)} observation_names, but "
            f"observation_space.size={space.size}"
        )
    if _are_outputs_equal(episodes, negated_episodes):
        _warn(f"{name}'s observations and rewards were the same for opposite actions")
    if not env.on_host and not np.isfinite(
        jax.jit(jax.grad(lambda x: run_episodes(x).reward.sum()))(1.0)
    ):
        _warn(
            f"{name}'s return has a non-finite gradient, as a norm or a square root has at 0; "
            "training works, but differentiation through the environment does not"
        )


def _are_outputs_equal(first: Trajectory, second: Trajectory) -> bool:
    pairs = (first.next_obs, second.next_obs), (first.reward, second.reward)
    return all(jnp.array_equal(*pair) for pair in pairs)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
