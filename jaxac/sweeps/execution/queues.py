"""The runs that wait for a slot."""

import threading

import numpy as np

from jaxac.sweeps.planning.groups import Group


class RunQueue:
    """The runs of one group that no worker has taken."""

    def __init__(self, group: Group, run_indices: np.ndarray) -> None:
        self.group, self._run_indices = group, group.filter_runs(run_indices)
        self._lock, self.compile_lock = threading.Lock(), threading.Lock()
        self.is_in_process = False
        """Whether the group's simulators were found not to run in worker processes."""

    def __len__(self) -> int:
        return len(self._run_indices)

    def take_runs(self, max_count: int) -> np.ndarray:
        with self._lock:
            taken, self._run_indices = np.split(self._run_indices, [max(max_count, 0)])
            return taken

    def return_runs(self, run_indices: np.ndarray) -> None:
        with self._lock:
            self._run_indices = np.concatenate([run_indices, self._run_indices])
