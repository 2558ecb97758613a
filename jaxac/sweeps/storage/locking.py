"""Exclusive write access to an output directory."""

import contextlib
import errno
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, SoftFileLock, Timeout

LOCK_NAME, OWNER_NAME = ".lock", ".owner"


class LockedDirectory(NamedTuple):
    path: Path
    token: str
    """The content of the directory's `OWNER_NAME`, which identifies this call of `sweep`."""

    def is_owned(self) -> bool:
        """A lock follows a directory that is renamed, and so does not protect its former path."""
        with contextlib.suppress(FileNotFoundError):
            return (self.path / OWNER_NAME).read_text() == self.token
        return False

    def check_ownership(self) -> None:
        if not self.is_owned():
            raise FileNotFoundError(
                f"{self.path} was moved, deleted or replaced while this sweep ran; "
                "to resume a moved directory, pass its new path as out"
            )


@contextlib.contextmanager
def lock_directory(path: Path) -> Iterator[LockedDirectory]:
    """Creates the directory, and excludes other sweeps from it."""
    if path.is_file():
        raise NotADirectoryError(f"out must be a directory, but {path} is a file")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquire_lock(path / LOCK_NAME)
    except Timeout:
        raise FileExistsError(
            f"another sweep is writing to {path}; if none is running, delete {path / LOCK_NAME}"
        ) from None
    with lock:
        directory = LockedDirectory(path, uuid.uuid4().hex)
        (path / OWNER_NAME).write_text(directory.token)
        try:
            yield directory
        finally:
            if directory.is_owned():
                (path / OWNER_NAME).unlink()


def _acquire_lock(path: Path) -> contextlib.AbstractContextManager:
    try:
        return FileLock(path).acquire(blocking=False)
    except OSError as error:
        if error.errno != errno.ENOLCK:  # From NFS without a lock service.
            raise
    # The lock is then the existence of a file, and the attempt above has created `path`.
    if not path.stat().st_size:
        path.unlink()
    return SoftFileLock(path).acquire(blocking=False)
