"""Rewrites the arguments of `jaxac sweep` into the one form that click is told about."""

import re

import click


def normalize_option_name(name: str) -> str:
    return name.lower().replace("_", "-")


class SweepCommand(click.Command):
    """Accepts spaces around commas, `--FIELD VALUE` for a field and `OPTION=VALUE` for a flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [x for x in self.get_params(ctx) if isinstance(x, click.Option)]
        takes_value = {name: not x.is_flag for x in options for name in x.opts + x.secondary_opts}
        remaining, arguments, grid_options = _join_lists(args), [], []
        while remaining:
            # Word processors replace two hyphens with a dash.
            argument = re.sub("^[–—]-?", "--", remaining.pop(0))
            name, equals, value = argument.partition("=")
            flag = "--" + normalize_option_name(name.removeprefix("--"))
            if not name.startswith("--") or argument == "--":
                is_option = value and takes_value.get(flag) and not _is_field(name)
                arguments.append(f"{flag}={value}" if is_option else argument)
            elif flag in takes_value:
                value_count = takes_value[flag] and not equals
                arguments += [flag + equals + value, *remaining[:value_count]]
                del remaining[:value_count]
            elif equals:
                grid_options.append(f"{_check_field(name[2:], [*takes_value])}={value}")
            elif flag.startswith("--no-") and _is_field(flag[5:]):
                grid_options.append(f"{flag[5:]}=false")
            else:
                field = _check_field(name[2:], [*takes_value])
                has_value = remaining and not re.match(r"--|[\w.-]+=", remaining[0])
                grid_options.append(f"{field}={remaining.pop(0) if has_value else 'true'}")
        return super().parse_args(ctx, arguments + grid_options)


def _join_lists(args: list[str]) -> list[str]:
    """Joins the items of a list that the shell split at the spaces around its commas."""
    joined: list[str] = []
    for argument in args:
        previous = joined[-1] if joined else ""
        # `--seeds 3,` is a complete list, so only a number continues a list of numbers.
        is_numeric = re.fullmatch(r"[\[(]?\d[^=]*", previous)
        is_item = re.fullmatch(r"[-+.]*\d[^=]*" if is_numeric else r"(?!--)[^=]*", argument)
        is_negative_value = previous.endswith("=") and re.match(r"-[\d.]", argument)
        is_continuation = argument.startswith(",") or (previous.endswith(",") and is_item)
        if joined and (is_continuation or is_negative_value):
            joined[-1] += argument
        else:
            joined.append(argument)
    return joined


def _is_field(name: str) -> bool:
    from jaxac.cli import registry  # Imports JAX, which `--help` does not need.

    return "." in name or bool(registry.match_name(name, registry.find_fields()))


def _check_field(name: str, option_names: list[str]) -> str:
    from jaxac.cli import registry
    from jaxac.core.fields import suggest_name

    if not _is_field(name):
        field_names = [f"--{normalize_option_name(field)}" for field in registry.find_fields()]
        hint = suggest_name(f"--{name}", option_names + field_names)
        hint = hint if hint.endswith("?") else "see jaxac sweep --help and jaxac list"
        raise click.UsageError(f"no such option --{name}; {hint}")
    return name
