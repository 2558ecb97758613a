"""JAX's persistent compilation cache, as the command line uses it."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

from platformdirs import user_cache_dir

_READ_ERROR_PATTERN = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def enable_compilation_cache() -> None:
    # JAX reads these variables on import, and the commands import it lazily.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = user_cache_dir("jaxac")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(200 * 10**6))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    _delete_entries_on_read_error(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _delete_entries_on_read_error(cache_directory: Path) -> None:
    """JAX warns about a corrupt entry and recompiles, but stores the result only if no file exists.

    The warning names the program but not the entry, so all of that program's entries are deleted.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Any, *args: Any, **options: Any) -> None:
        match = re.match(_READ_ERROR_PATTERN, str(message))
        if match and os.access(cache_directory, os.W_OK):
            for path in cache_directory.glob(f"{match[1]}-*"):
                path.unlink(missing_ok=True)
        else:
            show_warning(message, *args, **options)

    warnings.filterwarnings("always", _READ_ERROR_PATTERN)
    warnings.showwarning = handle_warning
