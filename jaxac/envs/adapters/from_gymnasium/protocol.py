"""Calls `reset` and `step`, and refuses results that do not follow Gymnasium's protocol."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

_RESET_FORMAT = "{}.reset must return (observation, info), with a dict as info"
_STEP_FORMAT = "{}.step must return (observation, reward, terminated, truncated, info)"


def reset_env(env: Any, seed: int, name: str) -> Any:
    """Returns the first observation."""
    try:
        result = env.reset(seed=seed)
    except (ValueError, TypeError) as error:
        _check_unpacking_error(error, _RESET_FORMAT, name)
        raise
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not isinstance(result[1], Mapping | None):
        raise TypeError(f"{_RESET_FORMAT.format(name)}; got {_describe_result(result)}")
    return result[0]


def step_env(env: Any, action: Any, name: str) -> tuple[Any, float, bool, bool]:
    """Returns the observation, the reward, `terminated` and `truncated`."""
    try:
        result = env.step(action)
    except (ValueError, TypeError) as error:
        _check_unpacking_error(error, _STEP_FORMAT, name)
        raise
    if not isinstance(result, (tuple, list)) or len(result) != 5:
        raise TypeError(f"{_STEP_FORMAT.format(name)}; got {_describe_result(result)}")
    obs, reward, terminated, truncated, _ = result
    if not isinstance(reward, (float, np.floating, int)):
        reward = float(_convert_scalar(reward, "reward", name))
    if terminated is not False:
        terminated = _convert_flag(terminated, "terminated", name)
    if truncated is not False:
        truncated = _convert_flag(truncated, "truncated", name)
    return obs, reward, terminated, truncated


def _convert_scalar(value: Any, label: str, name: str) -> Any:
    array = np.asarray(value)
    if array.size != 1 or not hasattr(scalar := array.item(), "__float__"):
        raise TypeError(f"{name}.step must return one number as {label}; got {value!r}")
    return scalar


def _convert_flag(value: Any, label: str, name: str) -> bool:
    if value is None or isinstance(value, (bool, np.bool_)):
        return bool(value)
    if (scalar := _convert_scalar(value, label, name)) not in (0, 1):
        raise TypeError(f"{name}.step must return True or False as {label}; got {value!r}")
    return bool(scalar)


def _check_unpacking_error(error: Exception, message_format: str, name: str) -> None:
    """A wrapper of Gymnasium's unpacks a malformed result before the adapter receives it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if "unpack" in str(error) and frame.f_globals.get("__name__", "").startswith("gymnasium."):
        raise TypeError(f"{message_format.format(name)}; {error}") from None


def _describe_result(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(type(x).__name__ for x in result[:6])})"
    return f"one {type(result).__name__}"
