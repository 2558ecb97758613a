"""How the commands present errors and warnings."""

import contextlib
import warnings
from collections.abc import Iterator

import click

INPUT_ERRORS = ValueError, TypeError, OverflowError, OSError, MemoryError, ModuleNotFoundError
"""These are printed as one line. Any other error has its traceback."""


@contextlib.contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Prefixes the message of an input error with the file, table or key that caused it."""
    try:
        yield
    except INPUT_ERRORS as error:
        raise ValueError(f"{location}: {error}") from error


@contextlib.contextmanager
def print_warnings() -> Iterator[None]:
    """Prints each distinct warning as one line of the output, without its source location."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        click.echo(message)
