"""The output file that a user names."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from jaxac.core.fields import check_value
from jaxac.serialization.files import replace_atomically


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Returns `path` with `~` expanded. An existing file requires `overwrite`."""
    path, overwrite = Path(path).expanduser(), check_value("overwrite", bool, overwrite)
    if path.is_dir():
        raise IsADirectoryError(f"path must name a file, but {path} is a directory")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
    return path


@contextlib.contextmanager
def open_destination(path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` if the block succeeds."""
    path = check_destination(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as partial_path:
        yield partial_path
