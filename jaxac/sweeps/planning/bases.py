"""Pairs each agent with each task, before the grid is applied."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from jaxac.core import Agent, Env
from jaxac.core.fields import check_value
from jaxac.sweeps.planning import labels
from jaxac.training.state import Setup

type Agents = Agent | Mapping[str, Agent]
type Envs = Env | Mapping[str, Env]
type EvalEnvs = Env | Mapping[str, Env | None] | None


class Names(NamedTuple):
    """The labels of an agent and of a task. Each is None if its argument is not a dict."""

    agent: str | None
    env: str | None

    def get_attribute_name(self, path: str) -> str:
        """Returns, for example, `envs.NAME.dt` for the path `env.dt` of a named task."""
        root, separator, rest = path.partition(".")
        name = self.agent if root == "agent" else self.env
        return path if name is None else f"{root}s.{name}{separator}{rest}"


def make_bases(agent: Agents, env: Envs, eval_env: EvalEnvs) -> dict[Names, Setup]:
    """Checks the arguments of `sweep`, and returns their pairs in row-major order."""
    agents, envs = _name_values("agent", Agent, agent), _name_values("env", Env, env)
    eval_envs: Mapping[Any, Any] = dict.fromkeys(envs, eval_env)
    if isinstance(eval_env, Mapping):
        if eval_env.keys() != envs.keys() or None in envs:
            expected = f"one {type(env).__name__}" if None in envs else list(envs)
            raise ValueError(
                "a dict for eval_env requires a dict for env, with the same keys; got "
                f"{list(eval_env)} for eval_env and {expected} for env"
            )
        eval_envs = {k: check_value(f"eval_env[{k!r}]", Env | None, x) for k, x in eval_env.items()}
    return {
        Names(agent_name, env_name): Setup(agent=each, env=task, eval_env=eval_envs[env_name])
        for agent_name, each in agents.items()
        for env_name, task in envs.items()
    }


def make_attributes(names: Names, setup: Setup, swept_paths: Set[str]) -> dict[str, Any]:
    """Returns the label of each field of `setup` that is not at or under one of `swept_paths`."""
    attrs: dict[str, Any] = {}
    for root in "agent", "env", "eval_env":
        if root not in swept_paths and (part := getattr(setup, root)):
            fields = {x.removeprefix(f"{root}.") for x in swept_paths if x.startswith(f"{root}.")}
            attrs |= labels.make_attributes(part, names.get_attribute_name(root), fields)
    return attrs


def _name_values(parameter: str, kind: type, value: Any) -> dict[str | None, Any]:
    plural = "agents" if kind is Agent else "environments"
    if isinstance(value, list | tuple):
        raise TypeError(
            f"give several {plural} as a dict, with a name for each, not as a "
            f"{type(value).__name__}"
        )
    if not isinstance(value, Mapping):
        return {None: value}
    if not value or not all(isinstance(name, str) for name in value):
        raise ValueError(
            f"a dict of {plural} needs at least one, and a str for each name; got {list(value)}"
        )
    # A subclass of str, such as NumPy's or an enum, cannot be saved as a label.
    return {str(k): check_value(f"{parameter}[{k!r}]", kind, x) for k, x in value.items()}
