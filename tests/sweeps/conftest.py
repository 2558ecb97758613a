import math
from types import SimpleNamespace

import pytest

from jaxac.backend import devices
from jaxac.sweeps.execution import worker
from jaxac.sweeps.execution.batch import Batch
from jaxac.sweeps.storage import journal


@pytest.fixture
def step_counter(monkeypatch):
    """Counts a sweep's steps, in minimal chunks on one core, and interrupts it above `limit`."""
    counter, advance_runs = SimpleNamespace(count=0, limit=math.inf), Batch.advance_runs

    def advance_and_count(self, step_limit):
        if counter.count > counter.limit:
            raise KeyboardInterrupt
        result = advance_runs(self, step_limit)
        counter.count += result.step_count
        return result

    monkeypatch.setattr(Batch, "advance_runs", advance_and_count)
    monkeypatch.setattr(worker, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(journal, "MIN_INTERVAL_RATIO", 0)
    monkeypatch.setattr(devices, "count_cores", lambda: 1)
    return counter
