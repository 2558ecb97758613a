"""How a request relates to its output directory, which may hold a smaller or a larger budget."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from jaxac.sweeps.planning.compatibility import CONFLICT_TEXT, Request
from jaxac.sweeps.planning.recording import Recording
from jaxac.sweeps.storage import extension, final_states
from jaxac.sweeps.storage.directory import SavedSweep, read_header, read_sweep
from jaxac.sweeps.storage.final_states import FinalStates
from jaxac.sweeps.storage.locking import LockedDirectory
from jaxac.sweeps.storage.table import Table
from jaxac.training.budget import Budget


def find_directory(root: Path, budget: Budget) -> tuple[Path, xr.Dataset | None]:
    """Returns `root`, or its subdirectory for an earlier budget, and the labels saved there."""
    header = read_header(root)
    is_earlier = header is not None and extension.get_total(header, budget.unit) > budget.total
    if is_earlier and (path := extension.find_earlier_directory(root, budget.unit, budget.total)):
        return path, read_header(path)
    return root, header


@dataclass(frozen=True)
class Output:
    root: Path
    path: Path
    """`root`, or its subdirectory for an earlier budget."""
    request: Request
    earlier_request: Request | None
    """The request with the saved budget in place of its own, if its own is larger."""
    final_states: FinalStates | None
    """None without `keep_states`."""

    @classmethod
    def from_request(
        cls,
        root: Path,
        path: Path,
        header: xr.Dataset | None,
        table: Table,
        recording: Recording,
        make_request: Callable[[Table], Request],
    ) -> "Output":
        budget, earlier_request, states = recording.budget, None, None
        if (
            header is not None
            and 0 < (total := extension.get_total(header, budget.unit)) < budget.total
        ):
            if "states" not in header.attrs["recorded"].split(", "):
                raise FileExistsError(
                    f"{path} {CONFLICT_TEXT}: {budget.unit}s is {total} there and {budget.total} "
                    "here, and its runs cannot continue, since it was saved without "
                    "keep_states=True; choose another directory, or delete that one"
                )
            labelled = extension.replace_budget(table.results, header)
            layout = {"diverged": table.layout["diverged"]}
            earlier_request = make_request(Table.make_empty(labelled, table.dimensions, layout))
        if recording.keep_states:
            limits = [group.setups[0].env.max_steps for group in recording.groups]
            limit = max((x for x in limits if x <= budget.total), default=0)
            # Only the root's fingerprints and settings are compared when a state is continued.
            states = FinalStates(root / final_states.DIRECTORY_NAME, budget, limit, path == root)
        return cls(root, path, make_request(table), earlier_request, states)

    def read_finished_runs(self) -> SavedSweep | None:
        """Returns what the directory holds for this budget. It raises if that is another sweep."""
        saved = (self.earlier_request or self.request).read_compatible_sweep(self.path)
        return None if self.earlier_request else saved

    def extend_budget(self, directory: LockedDirectory, table: Table) -> None:
        """Gives the directory the request's budget, if that is larger."""
        if self.earlier_request:
            saved = self.earlier_request.read_compatible_sweep(self.path) or read_sweep(self.path)
            assert self.final_states  # Both sweeps keep states, or they are not compatible.
            extension.extend_sweep(directory, saved, table.results, self.final_states)

    def compute_remaining_fractions(self, table: Table) -> np.ndarray:
        """Returns the fraction of each run's budget that follows its kept state."""
        if not (states := self.final_states):
            return np.ones(len(table.finished))
        locations = map(states.find_states().get, table.run_ids.tolist())
        counts = [getattr(x, f"{states.budget.unit}_count", 0) for x in locations]
        return 1 - np.array(counts) / states.budget.total
