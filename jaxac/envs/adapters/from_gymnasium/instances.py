"""The open instances of Gymnasium environments, and the host functions that operate on them.

A run, an evaluation and a direct call of `reset` each construct an instance and close it, so none
inherits another's state.
"""

import atexit
import collections
import contextlib
import functools
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxac.core.env import NO_STEP_LIMIT
from jaxac.envs.adapters.from_gymnasium import protocol, wrappers
from jaxac.envs.adapters.from_gymnasium.callbacks import reraise_host_errors
from jaxac.envs.adapters.from_gymnasium.failures import FAILED_ID, FAILED_OUTPUTS
from jaxac.envs.adapters.from_gymnasium.threads import (
    call_on_owner_thread,
    interrupt_event,
    watch_interrupts,
)
from jaxac.envs.episodes import find_outside_bounds

if TYPE_CHECKING:
    from jaxac.envs.adapters.from_gymnasium.simulator import Simulator

MAX_SINGLE_EPISODE_INSTANCES = 32
"""At this many unfinished episodes from direct calls of `reset`, the oldest is closed."""
MAX_AWAITED_STEPS = 1_000_000
"""An episode without a time limit fails at this length, if its caller waits for its end."""
MAX_RECORDED_STEPS = 1_000_000
"""The actions of a longer episode are not kept, so it cannot be replayed."""
MAX_OUTSIDE_COUNT = 20
"""An instance warns if this many observations are outside its space before any is inside."""

_instances: dict[int, "Instance"] = {}
_instance_ids = itertools.count(1)
_sessions: list[object] = []
_final_records: collections.deque[tuple[int, "EpisodeRecord"]] = collections.deque(maxlen=64)
"""By instance ID, for the checkpoint that follows the end of a run."""


class EpisodeRecord(NamedTuple):
    """What a new instance needs to reach the state of another."""

    statistics: list[dict[str, Any]]
    """Those of the wrappers at the start of the recorded episode, or else the current ones."""
    is_open: bool
    seed: int | None = None
    """None if there is no episode to replay."""
    must_end: bool = False
    actions: bytes = b""
    action_dtype: str = "float32"
    last_observation: Any = None


class Instance:
    def __init__(self, simulator: "Simulator", *, is_single_episode: bool = False) -> None:
        self.simulator, self.is_single_episode = simulator, is_single_episode
        self.env, self.is_open, self.is_in_episode = construct_env(simulator), True, False
        self.id, self.is_in_session = next(_instance_ids), bool(_sessions)
        self.call_count = self.episode_length = 0
        self.training_instance: Instance | None = None
        self.unchecked_count = MAX_OUTSIDE_COUNT
        _instances[self.id] = self

    def reset(self, seed: int, must_end: bool) -> tuple[Any, ...]:
        if not self.is_open:  # `construct_env` closed it for an evaluation.
            closed_env, self.env, self.is_open = self.env, construct_env(self.simulator), True
            wrappers.copy_normalizer_statistics(closed_env, self.env, freeze=False)
            wrappers.copy_custom_statistics(closed_env, self.env)
        self.initial_statistics, self.actions = self.get_statistics(), bytearray()
        self.seed, self.must_end = seed, must_end
        obs = protocol.reset_env(self.env, seed, self.simulator.name)
        self.is_in_episode, self.episode_length = True, 0
        self.max_steps = self.simulator.max_steps
        is_guarded = must_end and self.max_steps == NO_STEP_LIMIT
        self.failure_length = MAX_AWAITED_STEPS if is_guarded else None
        return self.advance_handle(), self.simulator.spaces.flatten_observation(obs)

    def step(self, flat_action: np.ndarray) -> tuple[Any, ...]:
        name, spaces = self.simulator.name, self.simulator.spaces
        if self.episode_length == self.failure_length:
            raise ValueError(
                f"{name} has no time limit, and an episode has not ended after "
                f"{self.episode_length:,} steps; pass max_steps to envs.make"
            )
        if (action := spaces.unflatten_action(flat_action)) is None:
            # The NaN reward marks the run as diverged, or the evaluation as failed.
            obs = np.full(spaces.observation_box.size, math.nan)
            reward, terminated, truncated = math.nan, True, False
        else:
            obs, reward, terminated, truncated = protocol.step_env(self.env, action, name)
            obs = spaces.flatten_observation(obs)
            if self.unchecked_count:
                self.check_bounds(obs)
        self.episode_length += 1
        if self.episode_length <= MAX_RECORDED_STEPS:
            self.actions += flat_action.tobytes()
        self.action_dtype, self.last_observation = flat_action.dtype, obs
        if terminated or truncated or self.episode_length >= self.max_steps:
            self.is_in_episode = False
            if self.is_single_episode:
                obs = obs.copy()  # It may be a view of the simulator's memory.
                self.close()
        return self.advance_handle(terminated, truncated), obs, reward

    def get_statistics(self) -> list[dict[str, Any]]:
        if not self.simulator.has_statistics:
            return []
        return list(map(wrappers.get_statistics, wrappers.list_stateful_layers(self.env)))

    def make_record(self) -> EpisodeRecord:
        if not self.is_in_episode or not self.episode_length:
            return EpisodeRecord(self.get_statistics(), self.is_open)
        if self.episode_length > MAX_RECORDED_STEPS:
            return EpisodeRecord(self.get_statistics(), True)
        episode = self.seed, self.must_end, bytes(self.actions), self.action_dtype.name
        return EpisodeRecord(self.initial_statistics, True, *episode, self.last_observation.copy())

    def check_bounds(self, obs: np.ndarray) -> None:
        box = self.simulator.spaces.observation_box
        is_outside = find_outside_bounds(obs.astype(float), box)
        self.unchecked_count = self.unchecked_count - 1 if is_outside.any() else 0
        if is_outside.any() and not self.unchecked_count:
            index = is_outside.argmax()
            warnings.warn(
                f"the first {MAX_OUTSIDE_COUNT} observations of {self.simulator.name} are outside "
                f"its observation_space: observation {index} is {obs[index]:g}, with bounds "
                f"[{box.low[index]:g}, {box.high[index]:g}]; a linear agent's features cover only "
                "observation_space, so correct its bounds",
                stacklevel=1,
            )

    def advance_handle(self, terminated: bool = False, truncated: bool = False) -> tuple[int, ...]:
        self.call_count = (self.call_count + 1) % 2**31
        return self.id, self.call_count, terminated, truncated

    def suspend(self) -> None:
        """Closes the environment. The next `reset` constructs another."""
        if self.is_open:
            self.is_open = self.is_in_episode = False
            _get_caller(self.simulator)(self.env.close)

    def close(self) -> None:
        _instances.pop(self.id, None)
        self.suspend()


def construct_env(simulator: "Simulator") -> Any:
    """Constructs an environment, also of a simulator that allows only one at a time."""
    try:
        return simulator.construct_env()
    except Exception as error:
        entry_point = simulator.spec.entry_point
        others = [x for x in list(_instances.values()) if x.is_open]
        if not (others := [x for x in others if x.simulator.spec.entry_point is entry_point]):
            raise
        if any(x.is_in_episode and not x.is_single_episode for x in others):
            raise ValueError(
                f"{simulator.name} could not construct a second instance ({error!r}), which an "
                "evaluation during a training episode needs; give the budget in episodes, or call "
                "evaluate after training"
            ) from error
    for instance in others:
        instance.close() if instance.is_single_episode else instance.suspend()
    return simulator.construct_env()


def reset_new_instance(simulator: "Simulator", seed: np.ndarray) -> tuple[Any, ...]:
    unfinished = [x for x in list(_instances.values()) if x.is_single_episode]
    if len(unfinished) >= MAX_SINGLE_EPISODE_INSTANCES:
        unfinished[0].close()
    instance = Instance(simulator, is_single_episode=True)
    return _close_on_error(instance, instance.reset, int(seed), True)


def reset_instance(
    simulator: "Simulator", handle: np.ndarray, must_end: np.ndarray, seed: np.ndarray
) -> tuple[Any, ...]:
    instance = _instances.get(int(handle[0])) if handle[0] else Instance(simulator)
    if instance is None:  # An error has closed it.
        return FAILED_OUTPUTS[:2]
    return _close_on_error(instance, instance.reset, int(seed), bool(must_end))


def step_instance(
    simulator: "Simulator", handle: np.ndarray, action: np.ndarray
) -> tuple[Any, ...]:
    instance_id, call_count, _, _ = handle.tolist()
    if instance_id == FAILED_ID:
        return FAILED_OUTPUTS
    instance = _instances.get(instance_id)
    if instance is None or instance.call_count != call_count or not instance.is_in_episode:
        raise RuntimeError(
            "state is not the latest state of an unfinished Gymnasium episode; call reset"
        )
    return _close_on_error(instance, instance.step, action)


def open_evaluation_instance(simulator: "Simulator", handle: np.ndarray) -> tuple[Any, ...]:
    """Opens an instance with the statistics of the training instance that `handle` names."""
    if (training := _instances.get(int(handle[0]))) is None:
        return (Instance(simulator).advance_handle(),)
    _close_on_error(training, simulator.check_statistics_source, training.simulator)
    instance = _close_on_error(training, Instance, simulator)
    instance.training_instance = training
    wrappers.copy_normalizer_statistics(training.env, instance.env, freeze=True)
    if simulator is training.simulator:
        wrappers.copy_custom_statistics(training.env, instance.env)
    return (instance.advance_handle(),)


def close_instance(
    simulator: "Simulator", handle: np.ndarray, condition: np.ndarray
) -> tuple[Any, ...]:
    if condition and (instance := _instances.get(int(handle[0]))):
        _final_records.append((instance.id, instance.make_record()))
        instance.close()
    return (handle,)


def get_record(simulator: "Simulator", instance_id: int) -> EpisodeRecord | None:
    instance = _instances.get(instance_id)
    return instance.make_record() if instance else dict(_final_records).get(instance_id)


def replay_record(simulator: "Simulator", record: EpisodeRecord) -> tuple[Any, bool]:
    """Opens an instance. Returns its handle, and whether it has reproduced an episode."""
    instance = Instance(simulator)
    is_reproduced = _close_on_error(instance, _replay_episode, instance, record)
    return instance.advance_handle(), is_reproduced


def _replay_episode(instance: Instance, record: EpisodeRecord) -> bool:
    for pair in zip(wrappers.list_stateful_layers(instance.env), record.statistics, strict=False):
        wrappers.set_statistics(*pair)
    if not record.is_open:
        instance.suspend()
    if record.seed is None:
        return False
    instance.reset(record.seed, record.must_end)
    size = instance.simulator.spaces.action_box.size
    for action in np.frombuffer(record.actions, record.action_dtype).reshape(-1, size):
        instance.step(action)
        if not instance.is_in_episode:
            return False
    return np.array_equal(instance.last_observation, record.last_observation, equal_nan=True)


def bind_simulator(function: Callable, simulator: "Simulator") -> Callable:
    """Returns one of this module's host functions, on a thread that may use `simulator`."""
    return functools.partial(_get_caller(simulator), function, simulator)


@contextlib.contextmanager
def open_session() -> Iterator[None]:
    """Raises a simulator's own errors, and closes the instances that a stopped program left."""
    interrupt_watcher = contextlib.nullcontext() if _sessions else watch_interrupts()
    _sessions.append(session := object())
    try:
        with interrupt_watcher, reraise_host_errors():
            yield
            jax.effects_barrier()  # An accelerator runs its program asynchronously.
    finally:
        _sessions.remove(session)
        if not _sessions:
            _close_instances([x for x in list(_instances.values()) if x.is_in_session])


def _get_caller(simulator: "Simulator") -> Callable:
    return operator.call if simulator.is_thread_independent else call_on_owner_thread


def _close_on_error(instance: Instance, function: Callable, *args: Any) -> Any:
    """Returns `function(*args)`. An error ends the program, which then cannot close `instance`."""
    try:
        if interrupt_event.is_set():
            raise KeyboardInterrupt
        return function(*args)
    except BaseException:
        with contextlib.suppress(Exception):  # The first error is the one to report.
            _close_instances([x for x in (instance, instance.training_instance) if x])
        raise


def _close_instances(instances: list[Instance]) -> None:
    with contextlib.ExitStack() as stack:  # It continues after an error.
        for instance in instances:
            stack.callback(instance.close)


@atexit.register
def close_all_instances() -> None:
    _close_instances(list(_instances.values()))
