"""Creates agents, environments and their components from names and tables of options."""

import contextlib
import inspect
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import jaxac
from jaxac.cli import imports, parsing, registry
from jaxac.core import Agent, Env, Struct

TYPE_KEY = "type"


def create_agent(spec: Any) -> Agent:
    """`spec` is a name, or a table with the name under `type` and with options."""
    name, options = _split_spec(spec)
    source = imports.import_reference(name) if imports.is_reference(name) else None
    return _create_struct(name, source or registry.create_agent(name), options, Agent)


def create_env(spec: Any) -> Env:
    name, options = _split_spec(spec)
    if imports.is_reference(name):
        source = imports.import_reference(name)
    else:
        source = name if ":" in name else registry.create_component(name, "envs")
    if isinstance(source, Struct) or _is_struct_class(source):
        return _create_struct(name, source, options, Env)
    options = convert_value(options)
    if isinstance(max_steps := options.get("max_steps"), str):
        options["max_steps"] = parsing.parse_item("max_steps", max_steps)
    if callable(source) and not inspect.isclass(source):  # It may return either kind of task.
        parameters = inspect.signature(source).parameters
        fields = {x: options[x] for x in {"max_steps"} & options.keys() - parameters.keys()}
        env = source(**{key: x for key, x in options.items() if key not in fields})
        if isinstance(env, Env):
            return env.replace(**fields)
        with contextlib.suppress(AttributeError):
            env.close()
    return jaxac.envs.make(source, **options)


def convert_option(path: str, value: Any) -> Any:
    """Returns a value of a study file as the field `path` takes it."""
    name = path.rpartition(".")[2]
    if isinstance(value, Mapping) and TYPE_KEY in value:
        class_name, options = _split_spec(value)
        if imports.is_reference(class_name):
            source = imports.import_reference(class_name)
        else:
            source = registry.find_class(class_name, *registry.COMPONENT_MODULES)
        return _create_struct(class_name, source, options, object)
    is_text_field = {x.kind for x in registry.find_fields().get(name, [])} <= {str}
    if isinstance(value, str) and value.strip():
        keeps_text = is_text_field and not imports.is_reference(value)
        return convert_value(value) if keeps_text else parsing.parse_item(name, value.strip())
    if isinstance(value, Decimal) and registry.is_integer_field(name):
        return parsing.parse_item(name, str(value))
    return convert_value(value)


def convert_value(value: Any) -> Any:
    """Returns plain Python data. TOML has no null, so the text "none" denotes None."""
    if isinstance(value, Mapping):
        return {key: convert_value(x) for key, x in value.items()}
    if isinstance(value, list):
        return list(map(convert_value, value))
    if isinstance(value, str) and value.lower() in ("none", "null"):
        return None
    return float(value) if isinstance(value, Decimal) else value


def flatten_options(table: Mapping[str, Any], leaf_keys: Any = (TYPE_KEY,)) -> dict[str, Any]:
    """Returns `table` with dotted paths as keys. A table with one of `leaf_keys` is one value."""
    options: dict[str, Any] = {}
    for key, value in table.items():
        is_nested = isinstance(value, Mapping) and not value.keys() & {*leaf_keys}
        items = flatten_options(value, leaf_keys) if is_nested else {"": value}
        for suffix, item in items.items():
            if (path := parsing.normalize_path(f"{key}.{suffix}".rstrip("."))) in options:
                raise ValueError(f"the option {path} is given twice")
            options[path] = item
    return options


def convert_options(table: Mapping[str, Any]) -> dict[str, Any]:
    return {path: convert_option(path, x) for path, x in flatten_options(table).items()}


def _split_spec(spec: Any) -> tuple[str, dict[str, Any]]:
    options = dict(spec) if isinstance(spec, Mapping) else {TYPE_KEY: spec}
    if not isinstance(name := options.pop(TYPE_KEY, None), str):
        raise TypeError(f'expected a name, or a table with {TYPE_KEY} = "NAME"; got {spec!r}')
    return name.strip(), options


def _is_struct_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Struct)


def _create_struct(name: str, source: Any, table: Mapping[str, Any], expected_type: type) -> Any:
    """`source` is an instance, a class or a function. A function's result need not be a struct."""
    specs = getattr(source, "field_specs", {})
    texts = {k: x for k, x in table.items() if k in specs and specs[k].kind is str and x != "none"}
    options = convert_options({key: x for key, x in table.items() if key not in texts}) | texts
    if isinstance(source, Struct):
        result = source
    elif _is_struct_class(source):
        result = source(**{x: options.pop(x) for x in source.field_specs if x in options})
    else:
        result, options = source(**options) if callable(source) else source, {}
    if not isinstance(result, expected_type):
        raise TypeError(
            f"{name} must give a jaxac.{expected_type.__name__}, not a value of type "
            f"{type(result).__name__}"
        )
    return result.replace(**options) if options else result
