"""In a worker process, a simulator's exception fails its run, and the program continues."""

import math
import traceback
from typing import Any, Literal, NamedTuple

FAILED_ID = -2
FAILED_OUTPUTS = (FAILED_ID, 0, 1, 0), math.nan, math.nan
"""A handle, an observation and a reward that end the episode, and mark the run as diverged."""


class Failure(NamedTuple):
    kind: Literal["crash", "exception", "constructor_exception"]
    error: Any
    """A `RemoteError`."""


class ErrorCapture:
    def __init__(self) -> None:
        self.is_enabled = False
        self.errors: list[BaseException] = []

    def capture_error(self, error: BaseException) -> bool:
        """Returns whether it has kept `error`. The adapter's own errors stop the whole sweep."""
        origin = _list_frames(error)[-1].f_globals.get("__name__", "")
        is_own_error = origin.startswith("jaxac.envs.adapters.")
        if not self.is_enabled or is_own_error or isinstance(error, KeyboardInterrupt):
            return False
        self.errors.append(error)
        return True


error_capture = ErrorCapture()


def is_constructor_error(error: BaseException) -> bool:
    return any(frame.f_code.co_name == "construct_env" for frame in _list_frames(error))


def _list_frames(error: BaseException) -> list[Any]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
