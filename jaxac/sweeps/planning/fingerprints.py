"""Identifies the code of agents and environments by what it computes."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxac.core import Agent, Env, Struct, Transition
from jaxac.core.fingerprints import ContentHasher, compute_fingerprint
from jaxac.sweeps.storage.directory import Fingerprint
from jaxac.sweeps.storage.table import hash_text
from jaxac.training.metrics import select_diagnostics
from jaxac.training.state import Setup

type Role = Literal["env", "agent"]
ROLES: tuple[Role, ...] = "env", "agent"
_LIBRARIES = "jaxac", "jax", "optax"
"""Their classes and functions mean the same in every release."""


class Code(NamedTuple):
    """The code of an agent, or of the environments that it trains and is evaluated on."""

    description: str
    fingerprint: Fingerprint
    is_builtin: bool
    """Whether its settings identify it, so that it needs no fingerprint after an upgrade."""


class Fingerprinter:
    """Traces each structure once. It serves one call, since a constant may change between two."""

    def __init__(self, evaluates: bool) -> None:
        self._evaluates = evaluates
        self._codes: dict[Any, Code] = {}
        self._host_hashes: dict[str, list[Env]] = {}

    def identify_code(self, setup: Setup, role: Role) -> Code:
        """Returns the code of the environments or of the agent. Leaves' values do not affect it."""
        leaves, structure = jax.tree.flatten(setup)
        if (key := (role, structure, *map(jnp.shape, leaves))) not in self._codes:
            if role == "env":
                evaluation = [setup.eval_env or setup.env.test_task] if self._evaluates else []
                envs = [setup.env, *evaluation]
                self._codes[key] = _make_code(" ".join(map(self._hash_env, envs)), *envs)
            else:
                call_methods = functools.partial(_call_agent_methods, evaluates=self._evaluates)
                code_hash = compute_fingerprint(call_methods, setup.agent, setup.env)
                self._codes[key] = _make_code(code_hash, setup.agent)
        return self._codes[key]

    def hash_user_code(self, setup: Setup) -> str:
        """Returns, as text, the fingerprints of the parts that are not built in."""
        parts: dict[Role, Any] = {"env": (setup.env, setup.eval_env), "agent": setup.agent}
        roles = [role for role, part in parts.items() if _find_user_code(part)]
        return "".join(str(self.identify_code(setup, role)) for role in roles)

    @contextlib.contextmanager
    def ignore_side_effects(self) -> Iterator[None]:
        """A simulator that updates a global, such as a log, within this context keeps its hash."""
        try:
            yield
        finally:
            for original, envs in self._host_hashes.items():
                _original_hashes[_hash_host_sources(envs)] = original

    def _hash_env(self, env: Env) -> str:
        if not env.on_host:
            return compute_fingerprint(_call_env_methods, env)
        envs = [x for _, x in _list_values(env) if isinstance(x, Env)]
        current = _hash_host_sources(envs)
        self._host_hashes[original := _original_hashes.get(current, current)] = envs
        return original


_original_hashes: dict[str, str] = {}


def _find_user_code(part: Any) -> list[str]:
    """Names the classes and functions in `part` that are not those of `_LIBRARIES`."""
    names = []
    for name, value in _list_values(part, type(part).__name__):
        hasher = ContentHasher()
        if isinstance(value, Env) and value.on_host:
            hasher.hash_value(value.get_host_source())
            names += [name] * hasher.has_user_code
        elif isinstance(value, Struct) or callable(value):
            hasher.hash_value(definition := type(value) if isinstance(value, Struct) else value)
            names += [name] * (hasher.has_user_code or not _is_library_definition(definition))
    return names


def _is_library_definition(definition: Any) -> bool:
    while isinstance(definition, functools.partial):
        definition = definition.func
    module_name = getattr(definition, "__module__", None) or ""
    if inspect.isclass(definition) and not hasattr(
        sys.modules.get(module_name), definition.__name__
    ):
        return False  # `envs.make` has wrapped another library's code in it.
    return module_name.partition(".")[0] in _LIBRARIES


def _list_values(value: Any, name: str = "") -> list[tuple[str, Any]]:
    """Returns a value and all that it contains, each with the path of its field."""
    children: Iterable[tuple[str, Any]] = ()
    if isinstance(value, Struct):
        children = ((f"{name}.{field}", getattr(value, field)) for field in value.field_specs)
    elif isinstance(value, list | tuple | dict):
        children = ((name, x) for x in (value.values() if isinstance(value, dict) else value))
    return [(name, value), *(x for path, child in children for x in _list_values(child, path))]


def _hash_host_sources(envs: list[Env]) -> str:
    functions = [x for env in envs for x in vars(env).values() if callable(x)]
    return ContentHasher().hash_value([*(env.get_host_source() for env in envs), *functions])


def _make_code(code_hash: str, *parts: Struct) -> Code:
    fingerprint = Fingerprint(hash_text(code_hash), _hash_versions())
    names = dict.fromkeys(name for part in parts for name in _find_user_code(part))
    return Code(" or ".join(names) or type(parts[0]).__name__, fingerprint, is_builtin=not names)


@functools.cache
def _hash_versions() -> int:
    return hash_text(str([sys.version_info[:2], *map(version, _LIBRARIES)]))


def _call_env_methods(env: Env) -> Any:
    state, obs = env.reset(jax.random.key(0))
    results = env.step(jax.random.key(1), state, jnp.zeros(env.action_space.size))
    spaces = env.observation_space, env.action_space
    return state, obs, results, env.cut_short(results[0]), spaces


def _call_agent_methods(agent: Agent, env: Env, *, evaluates: bool) -> list[Any]:
    key, obs = jax.random.key(0), jnp.zeros(env.observation_space.size)
    state = agent.init(key, env)
    encoded, next_encoded = agent.encode(state, obs), agent.encode(state, obs + 1)
    action = agent.explore(agent.noise(key, state), state, encoded)
    flags = jnp.zeros((), bool), jnp.ones((), bool)
    transition = Transition(encoded, action, jnp.zeros(()), next_encoded, *flags)
    learned, diagnostics = agent.learn(key, state, transition)
    results = [state, action, learned, select_diagnostics(diagnostics)]
    if (is_due := agent.fit_due(learned)) is not None:
        fitted, diagnostics = agent.fit_with_diagnostics(key, learned)
        results += is_due, fitted, select_diagnostics(diagnostics)
    if evaluates:
        results.append(agent.mean_action(learned, obs))
    return results
