"""Steps a batch of simulators in one host call, for a program under `vmap`.

Batch element i belongs to runner i. All requests are sent before any reply is read, so runners in
worker processes step in parallel. An element whose handle has `MASKED_ID` is skipped.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxac.envs.adapters.from_gymnasium import instances
from jaxac.envs.adapters.from_gymnasium.failures import FAILED_OUTPUTS, error_capture

if TYPE_CHECKING:
    from jaxac.envs.adapters.from_gymnasium.runners import Runner, RunnerState
    from jaxac.envs.adapters.from_gymnasium.simulator import Simulator

MASKED_ID = -1
_MASKED_OUTPUTS = (MASKED_ID, 0, 1, 0), 0.0, 0.0

_active_runners: list["Runner"] = []
"""A global, since callbacks run on XLA's threads."""
_activation_lock = threading.Lock()


@contextlib.contextmanager
def activate_runners(runners: Sequence["Runner"]) -> Iterator[None]:
    """Returns the context in which to call a program, and to wait for its results."""
    with _activation_lock:
        _active_runners[:] = runners
        try:
            yield
        finally:
            _active_runners.clear()


def call_for_batch(
    function: Callable, simulator: "Simulator", specs: Any, handles: np.ndarray, *args: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Calls one of the host functions in `instances` for each element. `specs` is for one."""
    if len(_active_runners) != len(handles) or function is instances.reset_new_instance:
        raise TypeError(
            f"{simulator.name} runs on the host, so vmap applies to train and evaluate, but not to "
            "its reset and step"
        )
    outputs = tuple(np.empty((len(handles), *spec.shape), spec.dtype) for spec in specs)
    is_active = (handles[:, 0] != MASKED_ID).tolist()
    for index, runner in enumerate(_active_runners):
        if is_active[index]:
            # Lists are pickled several times faster than small arrays.
            row = [(x[index].tolist(), x.dtype.char) for x in (handles, *args)]
            runner.send_call(_call_element, function, runner.simulators.index(simulator), row)
    for index, runner in enumerate(_active_runners):
        results = runner.receive_result() if is_active[index] else _MASKED_OUTPUTS
        for output, value in zip(outputs, results or FAILED_OUTPUTS, strict=False):
            output[index] = value
    return outputs


def _call_element(state: "RunnerState", function: Callable, index: int, row: Any) -> Any:
    args = [np.array(*pair) for pair in row]
    try:
        return instances.bind_simulator(function, state.simulators[index])(*args)
    except BaseException as error:
        if not error_capture.capture_error(error):
            raise
        return None
