"""Fills a table: from the output directory, and by computing the other runs on every host."""

import contextlib
import errno
import sys
import uuid
from dataclasses import dataclass

import jax
import numpy as np

from jaxac.serialization.migrations import get_implied_label
from jaxac.sweeps.execution import hosts
from jaxac.sweeps.execution.monitor import Monitor
from jaxac.sweeps.execution.progress import show_progress
from jaxac.sweeps.execution.scheduler import Scheduler
from jaxac.sweeps.planning.output import Output
from jaxac.sweeps.storage import final_states, journal
from jaxac.sweeps.storage.directory import SavedSweep, read_sweep, write_sweep
from jaxac.sweeps.storage.locking import LockedDirectory, lock_directory
from jaxac.sweeps.storage.merging import IMPLIED_ENGINE, PROVENANCE, make_union
from jaxac.sweeps.storage.table import Table


@dataclass
class Job:
    table: Table
    canonical_runs: np.ndarray
    """For each run, the index of the first equal run."""
    scheduler: Scheduler
    shows_progress: bool
    is_selected: np.ndarray
    """For each run, whether the request includes it."""
    monitor: Monitor

    def find_missing_runs(self) -> np.ndarray:
        """Returns the runs to compute, with one of each set of equal runs."""
        is_missing = np.zeros(len(self.canonical_runs), bool)
        is_missing[self.canonical_runs[self.is_selected]] = True
        is_missing[self.canonical_runs[self.table.finished]] = False
        return np.flatnonzero(is_missing)

    def compute_missing_runs(self, log: journal.Journal | None = None) -> None:
        run_indices = self.find_missing_runs()
        partition = hosts.get_partition(run_indices, jax.process_index())
        placement, is_shown = self.scheduler.placement, self.shows_progress and hosts.is_leader()
        self._print_notice(placement.notice)
        budget, monitor = self.scheduler.recording.budget, self.monitor
        initial = log.get_saved_progress(partition, budget.unit).sum() / budget.total if log else 0
        monitor.start()
        with show_progress(len(partition), is_shown, initial, lambda: monitor.status) as report:
            self.scheduler.compute_runs(
                partition, report, self.table, log, hosts.reduce_all_hosts, monitor.poll
            )
            monitor.update_status()
        self.table.attrs["width"] = placement.width  # Memory may have lowered it.
        hosts.exchange_results(self.table, run_indices)
        self._copy_to_equal_runs()

    def resume_from(self, output: Output, checkpoint_seconds: float) -> None:
        """Computes the runs that the output directory lacks, and saves them to it."""
        path, states = output.path, output.final_states
        with contextlib.ExitStack() as stack:
            leader_saved = None

            def open_directory() -> str:
                nonlocal leader_saved
                leader_saved, token = self._open_directory(output, stack)
                return token

            directory = LockedDirectory(path, hosts.run_on_leader(open_directory))
            saved = leader_saved or read_sweep(path)
            self._copy_saved_runs(saved.table)
            count, total = self.table.finished[self.is_selected].sum(), self.is_selected.sum()
            if count:
                self._print_notice(f"{path} holds {count:,} of these {total:,} runs.")
            if count < total:
                run_ids = self.table.run_ids
                log = journal.Journal(
                    directory, saved.sweep_id, run_ids, checkpoint_seconds, states
                )
            hosts.reduce_all_hosts(True)  # All hosts have read the directory before any writes.
            if count < total:
                if output.earlier_request:
                    is_continued = log.has_checkpoint(self.find_missing_runs())
                    self._print_notice(
                        f"{is_continued.sum():,} of {len(is_continued):,} runs continue from the "
                        f"states in {path}."
                    )
                self.compute_missing_runs(log)
                saved.table.merge_table(self.table)
                saved.table.attrs["width"] = self.table.attrs["width"]
                hosts.run_on_leader(lambda: write_sweep(directory, saved))
                if states and states.is_writable:
                    hosts.run_on_leader(states.prune_files)

    def _print_notice(self, text: str) -> None:
        if text and self.shows_progress and hosts.is_leader():
            print(text, file=sys.stderr)

    def _open_directory(
        self, output: Output, stack: contextlib.ExitStack
    ) -> tuple[SavedSweep, str]:
        """Returns the directory's sweep, extended to hold the request, and the lock's token."""
        path, request = output.path, output.request
        try:
            directory = stack.enter_context(lock_directory(path))
        except OSError as error:
            is_read_only = isinstance(error, PermissionError) or error.errno == errno.EROFS
            saved = output.read_finished_runs() if is_read_only else None
            if saved and self._is_complete(saved):
                return saved, ""
            raise
        output.extend_budget(directory, self.table)
        saved, has_journal = request.read_compatible_sweep(path), journal.has_files(path)
        if saved:
            saved.table.clear_failed_runs(self.table.run_ids[self.is_selected])
        fingerprints = (saved.fingerprints if saved else {}) | request.fingerprints
        if saved and self._is_complete(saved):
            if has_journal or (request.assumes_same_code and fingerprints != saved.fingerprints):
                write_sweep(directory, SavedSweep(saved.table, saved.sweep_id, fingerprints))
            return saved, directory.token

        union = make_union(saved.table, self.table) if saved else self.table
        union.attrs["width"] = self.scheduler.placement.width
        union.attrs.setdefault("engine", IMPLIED_ENGINE)
        for name in "jaxac_version", "jax_version", "device", "engine":
            current, previous = self.table.attrs[name].split("; "), union.attrs[name].split("; ")
            union.attrs[name] = "; ".join([*(x for x in previous if x not in current), *current])
        is_referenced = has_journal or final_states.has_files(output.root)
        sweep_id = saved.sweep_id if saved and is_referenced else uuid.uuid4().hex
        write_sweep(directory, saved := SavedSweep(union, sweep_id, fingerprints))
        (path / journal.DIRECTORY_NAME).mkdir(exist_ok=True)
        return saved, directory.token

    def _is_complete(self, saved: SavedSweep) -> bool:
        finished_ids = saved.table.run_ids[saved.table.finished]
        return bool(np.isin(self.table.run_ids[self.is_selected], finished_ids).all())

    def _copy_saved_runs(self, saved: Table) -> None:
        self.table.merge_table(saved)
        self.table.drop_variables(self.table.layout.keys() - saved.layout.keys())
        self.table.attrs.update(
            {name: saved.attrs[name] for name in PROVENANCE & saved.attrs.keys()}
        )
        for name in self.table.attrs.keys() - saved.attrs.keys():
            if name in PROVENANCE or get_implied_label(saved.attrs, name):
                del self.table.attrs[name]

    def _copy_to_equal_runs(self) -> None:
        table, canonical = self.table, self.canonical_runs
        duplicates = np.flatnonzero(canonical != np.arange(len(canonical)))
        sources = duplicates[table.finished[duplicates]]
        table.finish_runs(canonical[sources], table.get_rows(sources))
        targets = duplicates[table.finished[canonical[duplicates]]]
        table.finish_runs(targets, table.get_rows(canonical[targets]))
