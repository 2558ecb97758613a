"""A Griffe extension that adds to the API reference what static analysis cannot determine.

`Struct` creates its dataclass fields in `__init_subclass__`, so the options of an agent, inherited
ones included, are known only after import.
"""

import dataclasses
import inspect
import re

import griffe

import jaxac
import jaxac.core

DOCTEST_PARAGRAPH = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
INTERNAL_MEMBERS = {"__post_init__", "__str__", "field_specs", "tree_flatten", "tree_unflatten"}


class RuntimeDetails(griffe.Extension):
    def on_instance(self, *, obj, **kwargs):
        """Fences doctests, which Markdown would render as nested block quotes."""
        if obj.docstring:
            obj.docstring.value = DOCTEST_PARAGRAPH.sub(
                "```pycon\n\\g<0>\n```", obj.docstring.value
            )

    def on_package(self, *, pkg, **kwargs):
        if pkg.name != "jaxac":
            return
        public_objects = dict(iterate_public_objects(pkg))
        for node, value in public_objects.items():
            if isinstance(value, jaxac.Struct):
                node.value = None
                append_docstring(node, f"```python\n{value}\n```")
            elif inspect.isclass(value):
                remove_internal_members(node, value)
                if issubclass(value, jaxac.Struct):
                    document_options(node, value)
                else:
                    document_constructor(node, value)


def iterate_public_objects(package):
    """Yields the Griffe node and the runtime value of each name in a public `__all__`."""
    members = [getattr(jaxac, name) for name in jaxac.__all__]
    for module in jaxac, jaxac.core, *filter(inspect.ismodule, members):
        for name in module.__all__:
            node = package.modules_collection[f"{module.__name__}.{name}"]
            yield node.final_target if node.is_alias else node, getattr(module, name)


def remove_internal_members(node, cls):
    """Removes `INTERNAL_MEMBERS`, and overrides such as `Pendulum.step` that a base documents."""
    for name, member in list(node.members.items()):
        is_override = any(hasattr(base, name) for base in cls.__bases__)
        if name in INTERNAL_MEMBERS or (is_override and not member.docstring):
            node.del_member(name)


def document_options(node, cls):
    """Replaces the field attributes of a `Struct` subclass with a table of its options."""
    rows = []
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        node.members.pop(field.name, None)
        rows.append(f"| `{field.name}` | {format_default(field)} | {cls.field_specs[field.name]} |")
    if rows:
        header = ["| keyword | default | accepted values |", "|---|---|---|"]
        append_docstring(node, "\n".join(header + rows))


def document_constructor(node, cls):
    """Adds the positional order of the fields, which the member list sorts alphabetically."""
    signature = inspect.signature(cls)
    parameters = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
    append_docstring(node, f"Constructor: `{cls.__name__}{inspect.Signature(parameters)}`")


def format_default(field):
    if field.default is dataclasses.MISSING:
        return "required"
    return f"`{getattr(field.default, '__name__', None) or repr(field.default)}`"


def append_docstring(node, text):
    node.docstring = node.docstring or griffe.Docstring("", parent=node)
    node.docstring.value = f"{node.docstring.value}\n\n{text}".strip()
