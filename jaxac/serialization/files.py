"""Writes files atomically, and npz archives with a checksum."""

import contextlib
import io
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxac.serialization import checksums

_END_RECORD_SIZE, _END_RECORD_SIGNATURE = 22, b"PK\5\6"
"""A plain zip file ends with this record."""


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which is renamed to `path` once it is synced to disk."""
    partial_path = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial_path
        with partial_path.open("rb+") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_archive(path: Path, arrays: Mapping[str, Any], sweep_id: str = "") -> None:
    with replace_atomically(path) as partial_path:
        partial_path.write_bytes(encode_archive(arrays, sweep_id))


def encode_archive(arrays: Mapping[str, Any], sweep_id: str = "") -> bytes:
    """Returns an npz archive, followed by its checksum."""
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    file.write(checksums.make_trailer(file.getvalue(), sweep_id))
    return file.getvalue()


def decode_archive(content: bytes) -> dict[str, np.ndarray]:
    """Returns an npz archive's arrays. Without a trailer, only their own checksums cover them."""
    if content[-_END_RECORD_SIZE:].startswith(_END_RECORD_SIGNATURE):
        is_intact = zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    else:
        is_intact = checksums.has_trailer(content) and checksums.is_intact(content)
    if not is_intact:
        raise ValueError("the archive does not match its checksum")
    return dict(np.load(io.BytesIO(content)))
