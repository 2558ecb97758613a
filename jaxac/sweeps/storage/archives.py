"""Decodes a journal's archives, which may be damaged or belong to another sweep."""

import io

import numpy as np

from jaxac.serialization import checksums
from jaxac.sweeps.storage.table import Rows


def decode_arrays(data: bytes, sweep_id: str, *names: str) -> Rows:
    """Damaged data, or another sweep's, decodes as empty, so that its runs are recomputed."""
    if checksums.is_intact(data, sweep_id):
        with np.load(io.BytesIO(data)) as archive:
            return {name: archive[name] for name in names or archive}
    if sweep_id or checksums.has_trailer(data):
        return {}
    try:  # jaxac 0.4.0 and earlier wrote only the archive, with its CRC for each array.
        with np.load(io.BytesIO(data)) as archive:
            entry_count = int.from_bytes(data[-12:-10], "little")  # In zip's final record.
            is_damaged = archive.zip.testzip() or len(archive) != entry_count
            return {} if is_damaged else {name: archive[name] for name in names or archive}
    except MemoryError:
        raise
    except Exception:  # zipfile has a different exception for each damaged field.
        return {}
