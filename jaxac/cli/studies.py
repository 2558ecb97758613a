"""A study, which a command's arguments or a TOML file describe."""

import contextlib
import dataclasses
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxac.cli import components, grids, keywords, parsing, registry
from jaxac.cli.documents import find_document, read_document
from jaxac.cli.messages import locate_errors
from jaxac.core.fields import suggest_name
from jaxac.sweeps.planning.grid import expand_grid

DEFAULT_SEED_COUNT = 10
_ROLES: dict[str, Callable[[Any], Any]] = {
    "agent": components.create_agent,
    "env": components.create_env,
    "eval_env": components.create_env,
}
_TABLE_NAMES = *_ROLES, *(f"{role}s" for role in _ROLES), *grids.TABLE_NAMES, "select", "report"


@dataclasses.dataclass(frozen=True)
class Study:
    agent: Any
    env: Any
    grid: Any = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The keywords of `sweep`."""
    selection: dict[str, Any] | None = None
    """The keywords of `select`, if the study tunes."""
    agent_grids: dict[str, Any] = dataclasses.field(default_factory=dict)
    """For the named agents that have one, the grid that replaces `grid`."""
    report: dict[str, Any] | None = None
    directory: Path = Path()
    """The working directory while the study runs."""

    def apply_arguments(self, axes: Sequence[str], flags: Mapping[str, Any]) -> "Study":
        """Returns the study with the command's NAME=VALUE arguments and flags, which override."""
        options = {"seeds": DEFAULT_SEED_COUNT} | self.options
        if flags.keys() & {"steps", "episodes"}:
            options = {key: x for key, x in options.items() if key not in ("steps", "episodes")}
        for key, value in flags.items():
            options[key] = keywords.SWEEP_PARSERS[key](f"--{key.replace('_', '-')}", value)
        parsed_axes = parsing.parse_grid(axes)
        return dataclasses.replace(
            self,
            grid=grids.apply_axes(self.grid, parsed_axes),
            agent_grids={k: grids.apply_axes(x, parsed_axes) for k, x in self.agent_grids.items()},
            options=options,
        )


def parse_arguments(
    first: str, second: str | None, axes: Sequence[str], flags: Mapping[str, Any]
) -> Study:
    """Returns the study of `jaxac sweep`, whose arguments start with a file or with two names."""
    has_suffix = re.search(r"(?i)\.(toml|txt)$", first)
    if second is not None and not has_suffix and "=" not in second:
        study = Study(_create_listed("agent", first), _create_listed("env", second))
    elif path := find_document(first):
        study, axes = read_study(path), [*filter(None, [second]), *axes]
    elif has_suffix:
        hint = suggest_name(first, map(str, Path(first).parent.glob("*.toml*")))
        raise FileNotFoundError(f"no study file {first}" + f"; {hint}" * hint.endswith("?"))
    else:
        raise ValueError(f"Missing argument 'ENV', and {first} is not a study file")
    return study.apply_arguments(axes, flags)


def read_study(path: Path) -> Study:
    """Reads and checks a study file. Its paths and modules are relative to its directory."""
    directory = path.parent.absolute()
    sys.path.append(str(directory))  # For `gymnasium:module:ID`.
    with locate_errors(str(path)), contextlib.chdir(directory):
        study = _parse_study(read_document(directory / path.name))
    return dataclasses.replace(study, directory=directory)


def _parse_study(document: Mapping[str, Any]) -> Study:
    tables = keywords.normalize_keys(document, [*keywords.SWEEP_PARSERS, *_TABLE_NAMES])
    _check_key_positions(tables)
    options = {key: tables.pop(key) for key in keywords.SWEEP_PARSERS if key in tables}
    options = keywords.parse_table(options, keywords.SWEEP_PARSERS)
    agent_grids = _pop_agent_grids(tables)
    agent, env, eval_env = (_create_role(role, tables) for role in _ROLES)
    if agent is None or env is None:
        role, name = ("agent", "td3") if agent is None else ("env", "pendulum")
        raise ValueError(
            f'no {role} is given; write {role} = "{name}", or a table [{role}s.{name}]'
        )
    if eval_env is not None:
        options["eval_env"] = _complete_eval_env(eval_env, env)
    grid, selection = grids.parse_grid_tables(tables), None
    if "select" in tables:
        with locate_errors("[select]"):
            selection = keywords.parse_table(tables["select"], keywords.SELECT_PARSERS)
        if not grid and not agent_grids:
            raise ValueError("[select] requires [grid], [[settings]] or [search] to choose from")
    elif agent_grids:
        raise ValueError(
            f"the agent {next(iter(agent_grids))} has its own grid, which requires [select]"
        )
    with locate_errors("[report]"):
        scoring = {key: x for key, x in (selection or {}).items() if key in keywords.SCORE_PARSERS}
        report = scoring | keywords.parse_table(tables.get("report", {}), keywords.REPORT_PARSERS)

    expand_grid(agent, env, options.get("eval_env"), grid)
    for name, agent_grid in agent_grids.items():
        with locate_errors(f"[agents.{name}]"):
            expand_grid(agent[name], env, options.get("eval_env"), agent_grid)
    return Study(agent, env, grid, options, selection, agent_grids, report)


def _check_key_positions(tables: Mapping[str, Any]) -> None:
    """In TOML, a key that is appended to a file belongs to the file's last table."""
    for name, table in tables.items():
        has_named_tables = name.removesuffix("s") in _ROLES and isinstance(table, Mapping)
        children = {f"{name}.{key}": x for key, x in table.items()} if has_named_tables else {}
        for header, child in ({name: table} | children).items():
            # A task of another library may have an option with any name.
            if isinstance(child, Mapping) and ":" not in f"{header}{child.get('type')}":
                for key in (
                    child.keys() & keywords.SWEEP_PARSERS.keys() - registry.find_fields().keys()
                ):
                    if header != "grid":
                        raise ValueError(
                            f"{key} is in [{header}], but must precede the file's first table"
                        )


def _pop_agent_grids(tables: dict[str, Any]) -> dict[str, Any]:
    agents, agent_grids = tables.get("agents"), {}
    for name, table in agents.items() if isinstance(agents, Mapping) else ():
        if isinstance(table, dict) and (keys := table.keys() & grids.TABLE_NAMES):
            own_tables = {key: table.pop(key) for key in keys}
            agent_grids[name] = grids.parse_grid_tables(own_tables, f"agents.{name}.")
    return agent_grids


def _create_listed(role: str, text: str) -> Any:
    """Returns one agent or environment, or for several names a dict."""
    if not (named := {name: _ROLES[role](name) for name in parsing.split_items(text)}):
        raise ValueError(f"{role} must list one or more names, not {text!r}")
    return next(iter(named.values())) if len(named) == 1 else named


def _create_role(role: str, tables: Mapping[str, Any]) -> Any:
    """Returns the agents or environments under the key `role`, or under its plural."""
    if not (keys := [key for key in (role, f"{role}s") if key in tables]):
        return None
    if len(keys) > 1:
        raise ValueError(f"both {role} and {role}s are given; keep one of them")
    value, key = tables[keys[0]], keys[0]
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = {name: name for name in value}
    elif not isinstance(value, Mapping) or (key == role and components.TYPE_KEY in value):
        with locate_errors(key):
            return _create_listed(role, value) if isinstance(value, str) else _ROLES[role](value)
    elif components.TYPE_KEY in value or (
        key == role and not any(isinstance(x, Mapping) for x in value.values())
    ):
        raise ValueError(f'[{key}] must be [{role}] with type = "NAME", or tables [{role}s.NAME]')
    named = {}
    for name, spec in value.items():
        location = f"[{key}.{name}]"
        if isinstance(spec, Mapping) and components.TYPE_KEY not in spec:
            location += f' (by default type = "{name}")'
            spec = {components.TYPE_KEY: name, **spec}
        with locate_errors(location):
            named[name] = _ROLES[role](spec)
    return named


def _complete_eval_env(eval_env: Any, env: Any) -> Any:
    """A task without an entry of its own is evaluated as by default."""
    if isinstance(eval_env, Mapping) and isinstance(env, Mapping):
        with locate_errors("[eval_envs]"):
            return dict.fromkeys(env) | keywords.normalize_keys(eval_env, env)
    return eval_env
