"""Estimates the memory and the time that a sweep would take."""

import time

import jax
import numpy as np
from tqdm import tqdm

from jaxac.backend.memory import STATE_COPIES, format_bytes
from jaxac.sweeps.execution.placement import Placement
from jaxac.sweeps.execution.scheduler import Scheduler
from jaxac.sweeps.execution.widths import measure_batch_bytes
from jaxac.sweeps.execution.worker import count_slots
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.planning.output import Output
from jaxac.sweeps.storage.table import Table

TRIAL_SECONDS = 2.0


def describe_work(
    scheduler: Scheduler, table: Table, run_indices: np.ndarray, output: Output | None
) -> str:
    """Describes the work of computing `run_indices`. It times a short trial of each program."""
    group_runs = {x: runs for x in scheduler.groups if len(runs := x.filter_runs(run_indices))}
    remaining = (
        output.compute_remaining_fractions(table) if output else np.ones(len(table.finished))
    )
    seconds = sum(_estimate_seconds(scheduler, x, remaining[x].sum()) for x in group_runs.values())
    placement = scheduler.placement
    device_bytes = max((_count_device_bytes(placement, group) for group in group_runs), default=0)
    devices = f"{len(placement.devices)} ({placement.devices[0].device_kind})"
    lines = {
        "runs": f"{table.finished.size:,}, of which {len(run_indices):,} remain to compute",
        "programs": f"{len(group_runs)} to compile",
        "devices": f"{devices}; workers: {placement.worker_count}; width: {placement.width}",
        "engine": placement.attrs["engine"],
        "device memory": f"{format_bytes(device_bytes)} each",
        "results": format_bytes(sum(rows.nbytes for rows in table.rows.values())),
        "time": f"about {tqdm.format_interval(seconds)}, estimated from a short trial",
    }
    table_lines = [f"{name:15}{text}" for name, text in lines.items()]
    return "\n".join([*table_lines, placement.notice]).rstrip()


def _count_device_bytes(placement: Placement, group: Group) -> int:
    slot_count = count_slots(placement, group)
    if placement.step_costs and placement.is_vectorized:
        return measure_batch_bytes(group, placement.devices, slot_count, placement.engines[group])
    return STATE_COPIES * slot_count * group.run_bytes * placement.worker_count


def _estimate_seconds(scheduler: Scheduler, run_indices: np.ndarray, run_count: float) -> float:
    """Returns the compile time, plus that of `run_count` runs at the rate of a random sample."""
    start_time, times, run_counts = time.perf_counter(), [], []

    def record_progress(chunk_run_count: float) -> None:
        times.append(time.perf_counter())
        run_counts.append(chunk_run_count)
        if times[-1] - times[0] > TRIAL_SECONDS:
            scheduler.stop_event.set()

    scheduler.compute_runs(np.random.default_rng(0).permutation(run_indices), record_progress)
    seconds_per_run = (times[-1] - times[0]) / max(sum(run_counts), 1e-9)
    return times[0] - start_time + seconds_per_run * run_count / jax.process_count()
