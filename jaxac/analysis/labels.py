"""Settings as text, for legends, ticks and the command line."""

import math
from collections.abc import Iterable
from typing import Any

from jaxac.analysis.scoring import Runs
from jaxac.core.printing import format_number


def format_setting(runs: Runs, row: int, *, exact: bool = False) -> str:
    """Formats the keys that vary in `runs`, and the setting's counts of runs without a score."""
    parts = []
    for name, labels in runs.settings.items():
        if labels.nunique(dropna=False) > 1:
            label, others = labels.iloc[row], labels.drop_duplicates()
            text = _format_exactly(label) if exact else format_labels([label, *others])[0]
            parts.append(text if name == "agent" else f"{name}={text}")
    counts = runs.count_by_outcome()
    notes = [f"{x[row]:,} {name}" for name, x in counts.items() if name != "runs" and x[row]]
    return f"{', '.join(parts)} ({', '.join(notes)})".lstrip() if notes else ", ".join(parts)


def format_metric(metric: str) -> str:
    return metric.replace("_", " ")


def format_labels(labels: Iterable[Any]) -> list[str]:
    """Formats an axis. Long numbers are rounded, unless two would then be equal."""
    labels = list(labels)
    exact_texts, texts = [*map(_format_exactly, labels)], [*map(_format_rounded, labels)]
    return texts if len(set(texts)) == len(set(exact_texts)) else exact_texts


def _format_exactly(label: Any) -> str:
    return format_number(label) if isinstance(label, float) else str(label)


def _format_rounded(label: Any) -> str:
    """Keeps up to ten digits. A longer number has at least five, so that it looks rounded."""
    if not isinstance(label, float) or not math.isfinite(label):
        return str(label)
    if math.isclose(short := float(f"{label:.10g}"), label, rel_tol=1e-14):
        return format_number(short)
    texts = (f"{label:.{n}g}" for n in range(5, 17) if f"{label:.{n}g}" == f"{label:#.{n}g}")
    return next(texts, format_number(label))
