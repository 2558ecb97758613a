"""Progress on standard error: a bar in a terminal or a notebook, and plain lines in a log file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 30
_COUNTS_FORMAT = "{n:.0f}/{total} runs [{elapsed} spent, {remaining} left{postfix}]"


class _LineWriter:
    """Writes each redrawing of a bar as a line."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


@contextmanager
def show_progress(
    total: int, enabled: bool, initial: float = 0, get_status: Callable[[], str] = str
) -> Iterator[Any]:
    """Yields a function that any thread can call with the number of runs (a float) that it did.

    `initial` is the number that checkpoints hold. The text of `get_status` follows the times.
    """
    style: dict[str, Any] = {"bar_format": "{percentage:3.0f}%|{bar}| " + _COUNTS_FORMAT}
    if not (sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__):
        style = {"bar_format": "{percentage:.0f}% " + _COUNTS_FORMAT, "file": _LineWriter()}
        style |= {"mininterval": LOG_SECONDS, "maxinterval": 2 * LOG_SECONDS}
    style |= {"smoothing": 0.05, "miniters": 0}
    with tqdm(total=total, initial=initial, disable=not enabled, **style) as bar:

        def report_progress(run_count: float) -> None:
            with bar.get_lock():
                bar.set_postfix_str(get_status(), refresh=False)
                bar.update(min(run_count, total - bar.n))

        yield report_progress
        report_progress(total)  # Rounding may have left a remainder.
