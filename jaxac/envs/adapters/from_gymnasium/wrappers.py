"""What the adapter reads from an environment's stack of wrappers."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

_NORMALIZER_STATISTICS = {
    wrappers.NormalizeObservation: "obs_rms",
    wrappers.NormalizeReward: "return_rms",
}


def list_layers(env: Any) -> list[Any]:
    """Returns the wrappers, outermost first, and then the environment that they wrap."""
    return [env, *list_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def list_time_limits(env: Any) -> list[int]:
    return [x._max_episode_steps for x in list_layers(env) if isinstance(x, wrappers.TimeLimit)]


def get_action_space(env: Any) -> Any:
    """`ClipAction` declares infinite bounds, so this returns those that it clips to."""
    space = getattr(env, "action_space", None)
    for layer in list_layers(env):
        if isinstance(layer, wrappers.ClipAction) and layer.action_space == space:
            space = layer.env.action_space
    return space


def is_thread_independent(env: Any) -> bool:
    """Whether `env` declares that it works on any thread, or is Gymnasium's without rendering."""
    return env.metadata.get("thread_independent", False) or all(
        type(layer).__module__.startswith("gymnasium.") and layer.render_mode is None
        for layer in list_layers(env)
    )


def list_normalizer_names(env: Any) -> list[str]:
    """Returns the names of the wrappers that update running statistics."""
    return [
        cls.__name__
        for layer in list_layers(env)
        for cls in _NORMALIZER_STATISTICS
        if isinstance(layer, cls) and layer.update_running_mean
    ]


def copy_normalizer_statistics(source: Any, target: Any, *, freeze: bool) -> None:
    for cls, name in _NORMALIZER_STATISTICS.items():
        sources, targets = (
            [x for x in list_layers(env) if isinstance(x, cls) and x.update_running_mean]
            for env in (source, target)
        )
        for old, new in zip(sources, targets, strict=False):
            setattr(new, name, copy.deepcopy(getattr(old, name)))
            new.update_running_mean = not freeze


def copy_custom_statistics(source: Any, target: Any) -> None:
    """Copies the numbers in a user's observation and reward wrappers, between equal stacks."""
    for old, new in zip(list_layers(source), list_layers(target), strict=False):
        if _is_custom_transform(old):
            for name, value in vars(old).items():
                if _is_statistic(value) or isinstance(value, int | float | np.number):
                    setattr(new, name, copy.deepcopy(value))


def list_stateful_layers(env: Any) -> list[Any]:
    """Returns the wrappers whose statistics outlast an episode."""
    normalizers = tuple(_NORMALIZER_STATISTICS)
    return [x for x in list_layers(env) if isinstance(x, normalizers) or _is_custom_transform(x)]


def get_statistics(owner: Any) -> dict[str, Any]:
    """Returns copies of a wrapper's numbers and arrays, with a dict for each running statistic."""
    statistics: dict[str, Any] = {}
    for name, value in vars(owner).items():
        if isinstance(value, int | float | np.generic | np.ndarray):
            if np.asarray(value).dtype.kind in "biuf":
                statistics[name] = copy.copy(value)
        elif _is_statistic(value) and hasattr(value, "__dict__"):
            statistics[name] = get_statistics(value)
    return statistics


def set_statistics(owner: Any, statistics: dict[str, Any]) -> None:
    for name, value in statistics.items():
        if not isinstance(value, dict):
            setattr(owner, name, value)
        elif _is_statistic(statistic := getattr(owner, name, None)):
            set_statistics(statistic, value)


def _is_custom_transform(layer: Any) -> bool:
    is_transform = isinstance(layer, gymnasium.ObservationWrapper | gymnasium.RewardWrapper)
    return is_transform and not type(layer).__module__.startswith("gymnasium.")


def _is_statistic(value: Any) -> bool:
    return hasattr(value, "mean") and hasattr(value, "var")
