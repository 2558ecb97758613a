"""Reports the runs whose simulator has crashed or raised an exception."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.storage.table import Table

MAX_WARNING_COUNT = 10
MAX_IMMEDIATE_FAILURE_COUNT = 8
"""A sweep stops if this many runs, from all of its groups, fail in their first step."""


class _FailedRun(NamedTuple):
    run_index: int
    step_count: int
    kind: str
    error: Any

    @property
    def is_immediate(self) -> bool:
        return self.step_count <= (0 if self.kind == "crash" else 1)


class FailureLog:
    """Any thread adds failures. They are reported once the sweep has a run that has not failed."""

    def __init__(self, groups: list[Group], run_indices: np.ndarray, table: Table | None) -> None:
        self._groups, self._run_indices, self._table = groups, run_indices, table
        self._runs: list[_FailedRun] = []
        self._reported_count = 0

    def add_failure(self, run_index: int, step_count: int, failure: Any) -> None:
        """Raises the first error if the runs so far suggest that all would fail at once."""
        self._runs.append(_FailedRun(int(run_index), int(step_count), *failure))
        runs = self._runs.copy()
        if len(runs) < MAX_IMMEDIATE_FAILURE_COUNT or self._has_successful_run():
            return
        indices = np.array([x.run_index for x in runs])
        groups = (x for x in self._groups if len(x.filter_runs(self._run_indices)))
        if all(x.is_immediate for x in runs) and all(len(x.filter_runs(indices)) for x in groups):
            raise self._make_error(f"the first {len(runs)} runs failed in their first step")

    def report_new_failures(self) -> None:
        if len(self._runs) > self._reported_count and self._has_successful_run():
            self._warn_about_failures()

    def finish_report(self) -> None:
        """Raises the first error if every run has failed, unless by a crash after some steps."""
        runs = self._runs
        is_total = len(runs) == len(self._run_indices) > 0 and not self._has_successful_run()
        is_expected = all(x.kind != "crash" or x.is_immediate for x in runs)
        if is_total and is_expected and jax.process_count() == 1:
            raise self._make_error(f"every run of the sweep failed ({len(runs):,} in all)")
        self._warn_about_failures()
        if self._table and len(runs) > MAX_WARNING_COUNT:
            message = f"{len(runs):,} runs failed in all; results['failed'] marks them"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _warn_about_failures(self) -> None:
        new_runs = self._runs[self._reported_count : MAX_WARNING_COUNT] if self._table else []
        self._reported_count += len(new_runs)
        for run in new_runs:
            warnings.warn(
                f"the run with {self._describe_run(run.run_index)} failed after step "
                f"{run.step_count - (run.kind != 'crash'):,}, and has failed=True and "
                f"diverged=True: {run.error.summary}\n{run.error.traceback_text}".rstrip(),
                RuntimeWarning,
                stacklevel=1,
            )

    def _has_successful_run(self) -> bool:
        table = self._table
        return bool(table and (table.finished & ~table.find_failed_runs()).any())

    def _make_error(self, note: str) -> BaseException:
        error = self._runs[0].error.restore_exception()
        error.add_note(note)
        return error

    def _describe_run(self, run_index: int) -> str:
        assert self._table
        flags = self._table.results["diverged"]
        coordinates = flags[np.unravel_index(run_index, flags.shape)].coords
        return ", ".join(f"{name}={x.item()!r}" for name, x in coordinates.items())
