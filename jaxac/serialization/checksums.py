"""The trailer that ends each stored file and record: a marker, and a SHA-256 digest."""

import hashlib
from collections.abc import Buffer

MARKER = b"jaxacsum"
DIGEST_SIZE = 32
TRAILER_SIZE = len(MARKER) + DIGEST_SIZE


def make_trailer(content: Buffer, sweep_id: str = "") -> bytes:
    """The digest includes `sweep_id`, so another sweep's record fails as a damaged one does."""
    digest = hashlib.sha256(sweep_id.encode())
    digest.update(content)
    return MARKER + digest.digest()


def is_intact(data: bytes, sweep_id: str = "") -> bool:
    """Whether `data` ends with the digest of what precedes its trailer."""
    return make_trailer(memoryview(data)[:-TRAILER_SIZE], sweep_id).endswith(
        data[-DIGEST_SIZE:].rjust(DIGEST_SIZE)
    )


def has_trailer(data: bytes) -> bool:
    """jaxac 0.4.0 and earlier wrote none."""
    return data[-TRAILER_SIZE:].startswith(MARKER)
