"""Where a sweep runs: its devices, and each group's engine and width."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import xarray as xr

from jaxac.backend import devices, memory
from jaxac.sweeps.execution import costs
from jaxac.sweeps.execution.costs import StepCost
from jaxac.sweeps.execution.widths import balance_width
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.storage.merging import IMPLIED_ENGINE
from jaxac.training.engines import Engine, resolve_engine

type EngineRequest = Engine | Literal["auto"]

MAX_INTERPRETED_WIDTH = 64
PROCESS_BYTES = 250 * 10**6
"""The memory of a worker process that has imported JAX and Gymnasium."""


class SavedPlacement(NamedTuple):
    """How a saved sweep last ran."""

    device_kind: str
    engine: Engine
    width: int
    run_count: int

    @classmethod
    def from_header(cls, header: xr.Dataset) -> "SavedPlacement":
        attrs = header.attrs
        device_kind = attrs["device"].split("; ")[-1]
        engine = attrs.get("engine", IMPLIED_ENGINE).split("; ")[-1]
        sizes = (header.sizes[name] for name in attrs["dimensions"].split(", ")[:-1])
        return cls(device_kind, engine, int(attrs["width"]), math.prod(sizes))


@dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]
    engines: dict[Group, Engine]
    widths: dict[Group, int]
    """For each device. A worker lowers its group's entry if that does not fit in memory."""
    step_costs: dict[Group, StepCost]
    """Empty on a CPU."""
    worker_count: int
    is_vectorized: bool
    has_explicit_width: bool
    has_host_env: bool
    notice: str = ""
    """Why the default accelerator is not used."""
    process_limit: int = 0
    """How many worker processes may run simulators. With 0, they run in this process."""
    has_explicit_workers: bool = False
    host_part: "Placement | None" = None
    """That of the groups on the host, if the sweep also has others."""

    def get_part(self, group: Group) -> "Placement":
        return self.host_part if self.host_part and group.setups[0].on_host else self

    @property
    def width(self) -> int:
        return max(self.widths.values())

    @property
    def attrs(self) -> dict[str, Any]:
        # "kernel" is last, since a resumed sweep tries the last engine first.
        engines = "; ".join(name for name in ("xla", "kernel") if name in self.engines.values())
        return {"device": self.devices[0].device_kind, "width": self.width, "engine": engines}


def count_runs_per_device(group: Group, device_count: int) -> int:
    return -(-group.run_count // (device_count * jax.process_count()))


def count_default_processes(process_bytes: int) -> int:
    return min(devices.count_cores(), max(memory.get_host_bytes() // process_bytes, 1))


def choose_placement(
    groups: list[Group],
    run_count: int,
    width: int | None,
    engine: EngineRequest,
    saved: SavedPlacement | None,
    workers: int | None = None,
) -> Placement:
    """Uses JAX's default devices, or the host's cores for a sweep that they finish sooner.

    `run_count` is the size of the results, in which equal cells count separately.
    """
    host_groups = [group for group in groups if group.setups[0].on_host]
    other_groups = [group for group in groups if not group.setups[0].on_host]
    if not host_groups or not other_groups:
        return _choose_devices(groups, run_count, width, engine, saved, workers)
    placement = _choose_devices(other_groups, run_count, width, engine, saved, workers)
    if placement.step_costs:  # `saved` describes the other groups.
        host_part = _choose_devices(host_groups, run_count, width, engine, None, workers)
    else:
        host_part = _place_groups(host_groups, placement.devices, width, engine, saved, workers)
    engines, widths = placement.engines | host_part.engines, placement.widths | host_part.widths
    return replace(placement, engines=engines, widths=widths, host_part=host_part)


def _choose_devices(
    groups: list[Group],
    run_count: int,
    width: int | None,
    engine: EngineRequest,
    saved: SavedPlacement | None,
    workers: int | None,
) -> Placement:
    placement = _place_groups(groups, devices.get_devices(), width, engine, saved, workers)
    is_explicit = width or engine != "auto" or devices.has_explicit_default()
    # Processes must agree on the device, and their core counts may differ.
    if not placement.step_costs or is_explicit or jax.process_count() > 1:
        return placement
    if not (host := devices.find_host_device()):
        return placement
    if saved and saved.device_kind != host.device_kind:
        return placement
    if saved and run_count <= saved.run_count:
        reason = "it was saved there"
    elif _is_faster_on_host(placement):
        reason = "it is too small to gain from the accelerator"
    else:
        return placement
    notice = (
        f"This sweep runs on the CPU, since {reason}. "
        f"To use the {placement.devices[0].device_kind}, pass width or engine."
    )
    return replace(_place_groups(groups, (host,), None, engine, saved, workers), notice=notice)


def _is_faster_on_host(placement: Placement) -> bool:
    """Compares the estimated durations of one step of every run."""
    run_bytes = max(group.run_bytes for group in placement.step_costs)
    core_count = min(
        max(placement.process_limit, 1) if placement.has_host_env else devices.count_cores(),
        memory.get_host_bytes() // (memory.STATE_COPIES * run_bytes),
    )
    if not core_count or any(x.counts.platform_call_count for x in placement.step_costs.values()):
        return False
    core_seconds, longest_seconds, device_seconds = 0.0, 0.0, 0.0
    for group, cost in placement.step_costs.items():
        core_seconds += group.run_count * cost.estimate_core_seconds()
        longest_seconds = max(longest_seconds, cost.estimate_core_seconds())
        width = placement.widths[group]
        pass_count = -(-count_runs_per_device(group, len(placement.devices)) // width)
        call_seconds = costs.HOST_CALL_SECONDS * placement.has_host_env
        device_seconds += pass_count * (cost.estimate_device_seconds(width) + call_seconds)
    return max(core_seconds / core_count, longest_seconds) < device_seconds


def _place_groups(
    groups: list[Group],
    targets: tuple[Any, ...],
    width: int | None,
    engine: EngineRequest,
    saved: SavedPlacement | None,
    workers: int | None,
) -> Placement:
    saved = saved if saved and saved.device_kind == targets[0].device_kind else None
    engines = {group: _choose_engine(group, targets[0], engine, saved) for group in groups}
    is_accelerator, has_explicit_width = devices.is_accelerator(targets[0]), width is not None
    if saved and not width and not is_accelerator:
        width = saved.width
    if groups[0].setups[0].on_host:
        return _place_host_groups(groups, targets[0], width, workers, has_explicit_width)
    max_width = memory.count_runs_per_device(targets, max(group.run_bytes for group in groups))
    if width and width > max_width:
        raise MemoryError(
            f"width={width:,} runs do not fit in the device's memory; at most {max_width:,} do"
        )

    needs_batch = is_accelerator or "kernel" in engines.values()
    run_counts = {group: count_runs_per_device(group, len(targets)) for group in groups}
    if width or not needs_batch:
        widths = dict.fromkeys(groups, width or 1)
    elif is_accelerator:
        widths = {x: balance_width(run_counts[x], costs.MAX_WIDTHS[engines[x]]) for x in groups}
        if saved:  # The saved width is that of the widest groups.
            widest = max(widths.values())
            widths = {
                group: saved.width if x == widest else min(x, saved.width)
                for group, x in widths.items()
            }
    else:
        widths = {x: min(run_counts[x], max_width, MAX_INTERPRETED_WIDTH) for x in groups}

    widest = max(widths.values())
    uses_threads = not (needs_batch or len(targets) > 1)
    return Placement(
        devices=targets,
        engines=engines,
        widths=widths,
        step_costs={x: StepCost.from_group(x, engines[x]) for x in groups if is_accelerator},
        worker_count=min(devices.count_cores(), max_width // widest) if uses_threads else 1,
        is_vectorized=widest > 1 or needs_batch,
        has_explicit_width=has_explicit_width,
        has_host_env=False,
    )


def _place_host_groups(
    groups: list[Group], device: Any, width: int | None, workers: int | None, is_explicit: bool
) -> Placement:
    """Each worker process computes whole runs, or steps the simulators of one slot of a batch."""
    is_accelerator, setups = devices.is_accelerator(device), [x.setups[0] for x in groups]
    can_batch = all(x.env.on_host and x.list_simulators() for x in setups)
    run_bytes, run_count = max(x.run_bytes for x in groups), max(x.run_count for x in groups)
    max_width = memory.count_runs_per_device((device,), run_bytes)
    process_bytes = PROCESS_BYTES + (0 if is_accelerator else memory.STATE_COPIES * run_bytes)
    process_limit = count_default_processes(process_bytes) if workers is None else workers
    if width and width > 1:
        if not can_batch:
            raise ValueError(
                f"width={width} requires that training is on an environment of envs.make; this "
                "sweep's environment on the host runs one run at a time"
            )
        if workers and workers < min(width, run_count):
            raise ValueError(f"width={width} takes a process for each run; got workers={workers}")
        subject = f"the worker processes of width={width:,}"
        required_bytes = min(width, run_count) * process_bytes * (workers != 0)
        memory.require_host_memory(subject, required_bytes, "lower width")
    elif is_accelerator and can_batch and not width:
        width = min(process_limit, max_width, run_count)
    width = min(width or 1, max(run_count, 2))
    is_vectorized = width > 1 or (is_accelerator and can_batch)
    return Placement(
        devices=(device,),
        engines=dict.fromkeys(groups, "xla"),
        widths=dict.fromkeys(groups, width),
        step_costs={x: StepCost.from_group(x, "xla") for x in groups if is_accelerator},
        worker_count=1 if is_vectorized or is_accelerator else max(process_limit, 1),
        is_vectorized=is_vectorized,
        has_explicit_width=is_explicit,
        has_host_env=True,
        has_explicit_workers=workers is not None,
        process_limit=process_limit if is_vectorized or not is_accelerator else 0,
    )


def _choose_engine(
    group: Group, device: Any, requested: EngineRequest, saved: SavedPlacement | None
) -> Engine:
    if requested == "auto" and saved:
        with contextlib.suppress(ValueError):
            return resolve_engine(saved.engine, device, group.example_setup, group.budget)
    return resolve_engine(requested, device, group.example_setup, group.budget)
