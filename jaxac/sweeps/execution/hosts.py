"""Communication among the processes of `jax.distributed`. It also works with one process."""

import builtins
import json
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxac.sweeps.storage.table import Table

MAX_MESSAGE_BYTES = 2**26


def is_leader() -> bool:
    return jax.process_index() == 0


def get_partition(run_indices: np.ndarray, process_index: int) -> np.ndarray:
    """Returns those of `run_indices` that one process computes."""
    return run_indices[process_index :: jax.process_count()]


def reduce_all_hosts(value: bool) -> bool:
    """Returns whether `value` is true in all processes."""
    return bool(process_allgather(np.array(value)).all())


def run_on_leader[T: str | None](action: Callable[[], T]) -> T:
    """Calls `action` in the first process. The others wait, and return or raise what it does."""
    result, failure = None, None
    try:
        if is_leader():
            result = action()
    except (OSError, ValueError, MemoryError) as error:
        failure = error
    text = json.dumps([type(failure).__name__, str(failure)[:600]] if failure else [None, result])
    messages = process_allgather(np.frombuffer(text.ljust(8192).encode(), np.uint8))
    error_name, content = json.loads(messages[0].data.tobytes())
    if error_name:
        raise failure or getattr(builtins, error_name, OSError)(content)
    return content


def exchange_results(table: Table, run_indices: np.ndarray) -> None:
    """Gives each process those of `run_indices` that the others computed."""
    if (process_count := jax.process_count()) == 1:
        return
    run_bytes = sum(x[0].nbytes for x in table.rows.values())
    runs_per_message = process_count * max(1, MAX_MESSAGE_BYTES // process_count // run_bytes)
    for start in range(0, len(run_indices), runs_per_message):
        indices = run_indices[start : start + runs_per_message]
        local_indices = get_partition(indices, jax.process_index())
        sent = table.get_rows(np.resize(local_indices, -(-len(indices) // process_count)))
        # As bytes, which JAX cannot narrow to 32 bits.
        received = process_allgather({name: x.view(np.uint8) for name, x in sent.items()})
        for process in range(process_count):
            partition = get_partition(indices, process)
            rows = {
                k: x[process, : len(partition)].view(sent[k].dtype) for k, x in received.items()
            }
            table.finish_runs(partition, rows)
