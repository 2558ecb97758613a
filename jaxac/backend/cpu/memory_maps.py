"""Each compiled program holds hundreds of memory maps, and Linux limits a process's maps."""

import gc
import sys
from pathlib import Path

import jax

RESERVED_MAP_COUNT = 20_000
"""Enough for the programs that all workers compile at one time."""


def release_programs_near_limit() -> None:
    """Clears JAX's caches if few maps remain. Call it before a program compiles."""
    if sys.platform == "linux":
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > limit - RESERVED_MAP_COUNT:
            jax.clear_caches()
            gc.collect()
