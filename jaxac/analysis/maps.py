"""Plots of a trained agent over a two-dimensional observation space."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.analysis.plots import PLAIN_TEXT, create_axes
from jaxac.core import Env
from jaxac.envs import PuddleWorld
from jaxac.envs.episodes import Trajectory
from jaxac.serialization.trained import Trained

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MESH_RESOLUTION, QUIVER_RESOLUTION = 101, 17


def policy_map(trained: Trained, *, ax: "Axes | None" = None) -> "Axes":
    """Plots the mean action: a quiver plot for two action dimensions, a colour map for one."""
    action_space = trained.env.action_space
    if action_space.size > 2:
        raise ValueError(
            f"policy_map requires trained.env.action_space.size <= 2; got {action_space.size}"
        )

    def compute_action(obs: Any) -> Any:  # Unlike `trained.act`, it is always flat.
        return action_space.from_unit(trained.agent.mean_action(trained.state, obs))

    if action_space.size == 1:
        color_limits = {"vmin": action_space.low[0], "vmax": action_space.high[0]}
        return _plot_color_mesh(
            trained.env, lambda obs: compute_action(obs)[0], "action", ax, **color_limits
        )
    x, y, arrows = _evaluate_on_grid(trained.env, compute_action, QUIVER_RESOLUTION)
    ax = _configure_axes(trained.env, ax)
    ax.quiver(x, y, arrows[..., 0], arrows[..., 1], pivot="middle", color="0.25", zorder=3)
    return ax


def value_map(trained: Trained, *, ax: "Axes | None" = None) -> "Axes":
    """Plots the critic's state-value estimate as a colour map; lighter is higher."""
    value_function = getattr(trained.agent, "value", None)
    if value_function is None:
        raise TypeError(
            "value_map requires trained.agent to define value(state, obs); got "
            f"{type(trained.agent).__name__}"
        )
    return _plot_color_mesh(
        trained.env, lambda obs: value_function(trained.state, obs), "estimated value", ax
    )


def trajectories(episodes: Trajectory, env: Env, *, ax: "Axes | None" = None) -> "Axes":
    """Plots one `rollout`, or a `vmap` of them. A circle marks each start, a square each end."""
    from matplotlib.patheffects import withStroke

    ax, step_count = _configure_axes(env, ax), episodes.valid.shape[-1]
    obs_batch, next_obs_batch = (
        np.reshape(x, (-1, step_count, 2)) for x in (episodes.obs, episodes.next_obs)
    )
    style: dict[str, Any] = {"color": "black", "markerfacecolor": "white", "zorder": 4}
    outline = [withStroke(linewidth=2.5, foreground="white")]
    for episode_obs, next_obs, valid in zip(
        obs_batch, next_obs_batch, np.reshape(episodes.valid, (-1, step_count)), strict=True
    ):
        path = np.vstack([episode_obs[0], next_obs[valid]])
        ax.plot(*path.T, linewidth=1.2, path_effects=outline, **style)
        for point, marker in (path[0], "o"), (path[-1], "s"):
            ax.plot(*point, marker=marker, clip_on=False, **style)
    return ax


def _plot_color_mesh(
    env: Env, function: Callable, label: str, ax: "Axes | None", **color_limits: Any
) -> "Axes":
    x, y, values = _evaluate_on_grid(env, function, MESH_RESOLUTION)
    ax = _configure_axes(env, ax)
    mesh = ax.pcolormesh(x, y, values, cmap="viridis", rasterized=True, zorder=0, **color_limits)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    return ax


def _evaluate_on_grid(env: Env, function: Callable, resolution: int) -> tuple[np.ndarray, ...]:
    space = env.observation_space
    _check_2d_observations(env)
    if space.unbounded:
        raise ValueError(f"env.observation_space must have finite bounds; got {space}")
    x, y = np.meshgrid(*np.linspace(space.low, space.high, resolution).T)
    return x, y, np.asarray(jax.jit(jax.vmap(jax.vmap(function)))(jnp.stack([x, y], -1)))


def _configure_axes(env: Env, ax: "Axes | None") -> "Axes":
    """Sets the axis labels and limits, and draws the depth contours of a `PuddleWorld`."""
    _check_2d_observations(env)
    ax, space = ax or create_axes(), env.observation_space
    names = env.observation_names or ("observation 0", "observation 1")
    ax.set_xlabel(names[0], **PLAIN_TEXT)
    ax.set_ylabel(names[1], **PLAIN_TEXT)
    if not space.unbounded:
        ax.set(xlim=(space.low[0], space.high[0]), ylim=(space.low[1], space.high[1]))
    if isinstance(env, PuddleWorld):
        x, y, depth = _evaluate_on_grid(env, env.depth, MESH_RESOLUTION)
        ax.contourf(x, y, depth, [1, 10, 30, 200], colors="0.5", alpha=0.3, zorder=1)
        ax.contour(x, y, depth, [1, 10, 30], colors="black", linewidths=0.5, zorder=2)
        ax.set_aspect("equal")
    return ax


def _check_2d_observations(env: Env) -> None:
    if (size := env.observation_space.size) != 2:
        raise ValueError(f"env.observation_space.size must be 2 for this plot; got {size}")
