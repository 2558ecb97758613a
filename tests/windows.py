"""The curves of `DiagnosticAgent` on `Counter`, evaluated on `ActionRewardEnv`, in NumPy."""

import functools

import jax
import numpy as np

from jaxac.training.state import Keys
from tests.probes import Counter

MAX_EPISODE_COUNT = 1500


@functools.cache
def get_episode_lengths(seed):
    reset_key = Keys.from_key(jax.random.key(seed)).reset
    reset_env = jax.jit(
        jax.vmap(lambda index: Counter().reset(jax.random.fold_in(reset_key, index)))
    )
    _, obs = reset_env(np.arange(MAX_EPISODE_COUNT))
    return 3 - np.asarray(obs, int)[:, 0] % 2


@functools.cache
def get_actions(seed, block_count):
    """Each step's action is a normal draw, from one of the 256 keys of its block."""
    explore_key = Keys.from_key(jax.random.key(seed)).explore
    blocks = (jax.random.fold_in(explore_key, index) for index in range(block_count))
    draw_normals = jax.vmap(lambda key: jax.random.normal(key, (1,))[0])
    return np.concatenate([draw_normals(jax.random.split(key, 256)) for key in blocks])


def compute_expected_curves(seed, *, eval_every, episodes=None, steps=None, record_every=1):
    """Returns the end of each recorded window, and each metric's mean in it."""
    lengths = get_episode_lengths(seed)[:episodes]
    episode_ends, total = np.cumsum(lengths), episodes or steps
    eval_points = np.append(np.arange(eval_every, total, eval_every), total)
    # These are step numbers, from 1.
    window_ends = episode_ends if episodes else eval_points
    eval_steps = episode_ends[eval_points - 1] if episodes else eval_points
    all_steps = np.arange(1, window_ends[-1] + 1)
    actions = get_actions(seed, -(-len(all_steps) // 256))[: len(all_steps)]
    samples = {
        "saturated_fraction": (all_steps, abs(actions) >= 0.99),
        "episode_length": (episode_ends, lengths),
        "episode_return": (episode_ends, lengths * (lengths + 1) / 2),
        "eval_length": (eval_steps, np.ones(len(eval_steps))),
        "eval_return": (eval_steps, eval_steps // 7 / 1024),
        "step_number": (all_steps, all_steps),
        "sparse": (all_steps[4::5], all_steps[4::5]),
        "fit_step": (all_steps[6::7], all_steps[6::7]),
    }
    count = len(window_ends)
    points = np.arange(1, total + 1) if episodes else eval_points
    recorded = (np.arange(1, count + 1) % record_every == 0) | np.isin(points, eval_points)
    curves = {}
    for name, (sample_steps, values) in samples.items():
        indices = np.searchsorted(window_ends, sample_steps)
        sums, counts = (np.bincount(indices, weights, count) for weights in (values, None))
        means = sums / np.where(counts, counts, np.nan)
        if name.startswith("episode_"):
            # Rewards are positive, so an unfinished episode is reported only if it is the first.
            latest = np.searchsorted(episode_ends, window_ends, "right") - 1
            partial = (
                window_ends if name == "episode_length" else window_ends * (window_ends + 1) / 2
            )
            means = np.where(
                counts[:count], means[:count], np.where(latest < 0, partial, values[latest])
            )
        curves[name] = means[recorded]
    return points[recorded], curves
