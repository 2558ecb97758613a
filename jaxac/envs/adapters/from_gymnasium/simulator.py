"""How to construct a Gymnasium environment, and the properties that all its instances share."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Iterable
from typing import Any, Self

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from jaxac.core import Count
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.core.fields import check_value
from jaxac.envs.adapters.from_gymnasium import collectors, instances, wrappers
from jaxac.envs.adapters.from_gymnasium.spaces import Spaces
from jaxac.envs.adapters.from_gymnasium.threads import call_on_owner_thread
from jaxac.envs.adapters.snapshots import (
    bind_variables,
    compute_digest,
    copy_options,
    is_shared_state,
)

_constructed_envs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def resolve_spec(task: Any, options: dict[str, Any]) -> EnvSpec:
    """Returns a spec that includes `options`, and that does not depend on the registry."""
    with _convert_gymnasium_errors(task):
        # `gymnasium.spec` lacks the forms "module:ID" and "ID without a version".
        spec = EnvSpec("Custom-v0", task) if callable(task) else registration._find_spec(task)
        spec = resolve_entry_point(spec)
    kwargs = spec.kwargs | options
    kwargs.pop("disable_env_checker", None)
    limit = kwargs.pop("max_episode_steps") if "max_episode_steps" in options else None
    limit = spec.max_episode_steps if limit is None else None if limit == -1 else limit
    return dataclasses.replace(
        spec, entry_point=bind_variables(spec.entry_point), kwargs=kwargs, max_episode_steps=limit
    )


class Simulator:
    """A spec, and the properties that one temporary instance of it had."""

    def __init__(self, name: str, spec: EnvSpec) -> None:
        self.name, self.spec = name, spec
        self.inner_spec: EnvSpec | None = None
        self._variants: dict[Any, Simulator] = {}
        self.declared_names: tuple[str, ...] = ()
        """The options that are fields of the environment."""
        call_on_owner_thread(self._inspect_instance)

    @classmethod
    def from_spec(cls, name: str, spec: EnvSpec, max_steps: int | None) -> Self:
        """`max_steps` replaces the time limit, and goes to a constructor that accepts it."""
        if max_steps is None:
            return cls(name, spec)
        max_steps = check_value("max_steps", Count, max_steps)
        spec = dataclasses.replace(spec, max_episode_steps=max_steps)
        extended_spec = dataclasses.replace(spec, kwargs=spec.kwargs | {"max_steps": max_steps})
        parameters, simulator = inspect.signature(spec.entry_point).parameters, None
        if "max_steps" in parameters or "max_steps" in spec.kwargs:
            simulator = cls(name, extended_spec)
        elif any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            with contextlib.suppress(Exception):  # Any other error recurs below.
                simulator = cls(name, extended_spec)
        simulator = simulator or cls(name, spec)
        if (inner_limit := min(simulator.time_limits)) < max_steps:
            raise ValueError(
                f"max_steps={max_steps} exceeds the TimeLimit of {inner_limit} steps that {name} "
                "applies itself; set max_episode_steps in its own call of gymnasium.make"
            )
        return simulator

    @property
    def max_steps(self) -> int:
        return self.time_limits[0] if self.time_limits else NO_STEP_LIMIT

    def replace_max_steps(self, max_steps: int) -> "Simulator":
        if max_steps == self.max_steps:
            return self
        if max_steps not in self._variants:
            self._variants[max_steps] = self.from_spec(self.name, self.spec, max_steps)
        return self._variants[max_steps]

    def replace_options(self, values: dict[str, Any], names: Iterable[str]) -> "Simulator":
        """Returns a simulator that passes `values`, and that declares them and `names`."""
        names = tuple(sorted({*self.declared_names, *values, *names}))
        if (key := (names, compute_digest(values))) not in self._variants:
            kwargs = dict(sorted((self.spec.kwargs | copy_options(values)).items()))
            spec = dataclasses.replace(self.spec, kwargs=kwargs)
            variant = Simulator(self.name, spec) if values else copy.copy(self)
            variant.declared_names, self._variants[key] = names, variant
        return self._variants[key]

    def list_shared_objects(self) -> list[str]:
        """Names the objects through which an instance can change the state of this process."""
        factory = self.spec.entry_point
        names = [name for name, value in self.spec.kwargs.items() if is_shared_state(value)]
        if isinstance(factory, functools.partial):
            arguments = {f"argument {i}": x for i, x in enumerate(factory.args)} | factory.keywords
            names += [name for name, value in arguments.items() if is_shared_state(value)]
        return names or self.collector_names

    def get_source(self) -> list[dict[str, Any]]:
        return [_describe_spec(spec) for spec in (self.spec, self.inner_spec) if spec]

    def construct_env(self) -> Any:
        def call_factory(**kwargs: Any) -> Any:
            """Records the registered task, if any, that the factory wraps."""
            env = self.spec.entry_point(**kwargs)
            inner_spec = env.unwrapped.spec if isinstance(env, gymnasium.Env) else None
            if inner_spec and inner_spec.id in gymnasium.registry and not self.inner_spec:
                self.inner_spec = resolve_entry_point(gymnasium.registry[inner_spec.id])
            return env

        spec = dataclasses.replace(self.spec, kwargs={}, disable_env_checker=True)
        if callable(spec.entry_point) and not isinstance(spec.entry_point, type):
            spec.entry_point = call_factory
        with _convert_gymnasium_errors(self.name.partition(":")[2]):
            env = gymnasium.make(spec, **copy_options(self.spec.kwargs))
        if id(env.unwrapped) in _constructed_envs:
            raise ValueError(
                f"{self.name} returned the same {type(env.unwrapped).__name__} instance twice; it "
                "must construct a new one in each call, because each run needs its own"
            )
        _constructed_envs[id(env.unwrapped)] = env.unwrapped
        return env

    def check_statistics_source(self, training: "Simulator | None") -> None:
        """Refuses to evaluate under a normalising wrapper whose statistics would start empty."""
        for name in self.normalizer_names:
            if training is None or name not in training.normalizer_names:
                raise ValueError(
                    f"{self.name} cannot be evaluated here, because the statistics of its {name} "
                    "wrapper exist only within the training run; remove the wrapper, since agents "
                    "standardise observations for themselves, or evaluate with eval_every"
                )

    def _inspect_instance(self) -> None:
        with contextlib.closing(instances.construct_env(self)) as env:
            observation_space = getattr(env, "observation_space", None)
            self.spaces = Spaces(self.name, observation_space, wrappers.get_action_space(env))
            self.time_limits = wrappers.list_time_limits(env)
            self.normalizer_names = wrappers.list_normalizer_names(env)
            self.is_thread_independent = wrappers.is_thread_independent(env)
            self.has_statistics = bool(wrappers.list_stateful_layers(env))
            self.collector_names = collectors.list_collector_names(env)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_variants": {}}


def resolve_entry_point(spec: EnvSpec) -> EnvSpec:
    """Returns a copy whose entry point is not a string."""
    entry_point = spec.entry_point
    if isinstance(entry_point, str):
        entry_point = registration.load_env_creator(entry_point)
    return dataclasses.replace(spec, entry_point=entry_point, kwargs=copy_options(spec.kwargs))


def _describe_spec(spec: EnvSpec) -> dict[str, Any]:
    return {
        "entry_point": spec.entry_point,
        "kwargs": dict(sorted(spec.kwargs.items())),
        "max_episode_steps": spec.max_episode_steps,
        "wrappers": [
            (registration.load_env_creator(x.entry_point), x.kwargs)
            for x in spec.additional_wrappers
        ],
    }


@contextlib.contextmanager
def _convert_gymnasium_errors(task: Any) -> Any:
    try:
        yield
    except gymnasium.error.Error as error:
        raise ValueError(f"gymnasium.make({task!r}) failed: {error}") from error
