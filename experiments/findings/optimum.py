"""The best attainable return on each task of Zhang et al., by dynamic programming."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from jaxac import envs
from jaxac.envs import puddle_world


def solve_mountain_car(cell_count: int = 300) -> float:
    """Runs a breadth-first search to the goal, keeping one state per grid cell.

    The dynamics are linear in the throttle, so a time-optimal policy uses only its two extremes.
    """
    env, key = envs.MountainCar(), jax.random.key(0)
    step = jax.jit(jax.vmap(lambda state, action: env.step(key, state, action[None])))
    space, states = env.observation_space, np.array(env.reset(key)[0])[None]
    for steps in range(env.max_steps):
        # Padding to a power of two keeps the number of compiled shapes small.
        padded = np.resize(states, (1 << len(states).bit_length(), 2))
        transitions = [step(padded, np.full(len(padded), throttle)) for throttle in (-1.0, 1.0)]
        if any(terminated.any() for *_, terminated in transitions):
            return env.goal_reward - steps
        states = np.vstack([next_states for next_states, *_ in transitions])
        index = (cell_count * (states - space.low) / (space.high - space.low)).astype(int)
        states = states[np.unique(index @ [cell_count + 1, 1], return_index=True)[1]]
    raise AssertionError(
        f"the goal was not reached in max_steps={env.max_steps} with cell_count={cell_count}"
    )


def solve_puddle_world(points_per_move: int = 25) -> float:
    """Runs value iteration on a lattice with `points_per_move` points per `env.max_move`."""
    env = envs.PuddleWorld()
    interval_count = round(points_per_move / env.max_move)
    x, y = np.indices((interval_count + 1, interval_count + 1)) / interval_count
    depth = jax.jit(jax.vmap(jax.vmap(env.depth)))(jnp.stack([x, y], -1))
    reward, goal = (
        -1 - env.puddle_cost * np.array(depth, float),
        2 - x - y < env.goal_distance - 1e-9,
    )
    value, previous_value = np.full(x.shape, -1e9), None
    while not np.array_equal(value, previous_value):
        backup = reward + np.where(goal, 0, value)
        previous_value, value = (
            value,
            ndimage.maximum_filter(backup, 2 * points_per_move + 1, mode="nearest"),
        )
    return float(
        value[*np.rint(interval_count * np.array(puddle_world.START_POSITION)).astype(int)]
    )
