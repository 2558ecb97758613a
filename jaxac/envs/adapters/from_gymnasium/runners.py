"""Where a run's simulators live: in this process, or in a worker process."""

import dataclasses
import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxac.backend import processes
from jaxac.backend.cpu.executables import Executable, load_executable
from jaxac.backend.processes import ProcessCrashError, RemoteError
from jaxac.envs.adapters.from_gymnasium import instances, transfer
from jaxac.envs.adapters.from_gymnasium.callbacks import reraise_host_errors
from jaxac.envs.adapters.from_gymnasium.failures import Failure, error_capture, is_constructor_error
from jaxac.envs.adapters.from_gymnasium.simulator import Simulator


@dataclasses.dataclass
class RunnerState:
    """The first argument of each function that a runner calls."""

    simulators: list[Simulator]
    """The first is that of training, if training is on Gymnasium."""
    program: Any = None
    arrays: list[jax.Array] = dataclasses.field(default_factory=list)
    """The program's first arguments, which each call replaces with its first results."""
    arguments: dict[int, jax.Array] = dataclasses.field(default_factory=dict)
    """Its other arguments, by index."""


class Runner:
    """Calls functions in this process. A simulator's exception is raised as itself."""

    def __init__(self, simulators: list[Simulator]) -> None:
        self.simulators, self._state = simulators, RunnerState(simulators)
        self.failure: Failure | None = None
        """While it is set, calls do nothing and return None."""

    def start_process(self) -> None:
        """Returns at once, so that the process starts while the caller compiles."""

    def prepare_run(self) -> None:
        """Clears `failure`, and waits until the runner is ready."""

    def send_call(self, function: Callable[..., Any], *args: Any) -> None:
        self._result = function(self._state, *args)

    def receive_result(self) -> Any:
        return self._result

    def call_function(self, function: Callable[..., Any], *args: Any) -> Any:
        self.send_call(function, *args)
        return self.receive_result()

    def close(self) -> None:
        """Closes the instances that a worker process has open, and releases the process."""


class ProcessRunner(Runner):
    """Calls functions in a worker process. A simulator's exception or crash sets `failure`."""

    def __init__(self, simulators: list[Simulator], stop_event: threading.Event) -> None:
        super().__init__(simulators)
        self.executable: Executable | None = None
        self.callbacks: list[Any] = []
        self._stop_event, self._is_loaded = stop_event, False
        self._process: Any = None

    def start_process(self) -> None:
        if not self._process or not self._process.is_alive:
            self._process, self._is_loaded = processes.acquire_process(__name__), False

    def prepare_run(self) -> None:
        """Raises `TransferError` if the process cannot receive the simulators or the program."""
        if self.failure:
            self.close()
        self.failure = None
        self.start_process()
        if not self._is_loaded:
            transfer.send_simulators(self.simulators, self.callbacks, self._load_package)
            self._is_loaded = True

    def send_call(self, function: Callable[..., Any], *args: Any) -> None:
        if self._is_loaded and not self.failure:
            self._process.send_call(_call_with_state, function, *args)

    def receive_result(self) -> Any:
        if not self._is_loaded or self.failure:
            return None
        try:
            result, self.failure = self._process.receive_result(self._stop_event)
        except ProcessCrashError as error:
            result, self.failure = None, Failure("crash", RemoteError.from_crash(error))
        return result

    def _load_package(self, package: transfer.Package) -> None:
        self._process.send_call(_load_state, package, self.executable)
        self._process.receive_result(self._stop_event)

    def close(self) -> None:
        if not (process := self._process):
            return
        was_loaded, self._process, self._is_loaded = self._is_loaded, None, False
        try:
            if was_loaded and process.is_alive and not process.pending_count:
                process.send_call(_unload_state)
                process.receive_result(self._stop_event)
        except ProcessCrashError:
            pass  # No run depends on the process any more.
        finally:
            processes.release_process(process)


def reserve_processes(count: int) -> None:
    """Starts idle processes, until there are `count`."""
    for process in [processes.acquire_process(__name__) for _ in range(count)][::-1]:
        processes.release_process(process)


# The remaining functions run in a worker process.

_states: list[RunnerState] = []


def allocate_arrays(state: RunnerState, types: list[tuple[Any, np.dtype]]) -> None:
    if not state.arrays:
        set_arrays(state, [np.zeros(*array_type) for array_type in types])


def set_arrays(state: RunnerState, arrays: list[np.ndarray]) -> None:
    state.arrays = jax.device_put(arrays, may_alias=False)


def get_arrays(state: RunnerState) -> list[np.ndarray]:
    return list(map(np.asarray, state.arrays))


def call_program(state: RunnerState, changed_arguments: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Returns the results that follow `state.arrays`. The first call passes every argument."""
    count = len(state.arrays)
    state.arguments |= jax.device_put(changed_arguments)
    with reraise_host_errors():
        results = state.program([*state.arrays, *state.arguments.values()])
        state.arrays = results[:count]
        return list(map(np.asarray, results[count:]))


def _load_state(package: transfer.Package, executable: Executable | None) -> None:
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # It saves a thread switch.
    simulators, callbacks = transfer.unpack_simulators(package)
    try:
        program = load_executable(executable, callbacks) if executable else None
    except jax.errors.JaxRuntimeError as error:  # It calls a foreign function of the parent's.
        raise transfer.TransferError(f"its program cannot be loaded there ({error})") from None
    _states[:], error_capture.is_enabled = [RunnerState(simulators, program)], True
    warnings.simplefilter("default")  # The parent's filters apply when it repeats a warning.


def _unload_state() -> None:
    _states.clear()
    instances.close_all_instances()


def _call_with_state(function: Callable[..., Any], *args: Any) -> tuple[Any, Failure | None]:
    error_capture.errors.clear()
    result = function(_states[0], *args)
    for error in error_capture.errors[:1]:
        kind: Any = "constructor_exception" if is_constructor_error(error) else "exception"
        return result, Failure(kind, RemoteError.from_exception(error))
    return result, None
