"""Damaged data is refused or recomputed, and never returned."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, strategies
from hypothesis.extra import numpy as array_strategies

import jaxac
from jaxac.sweeps.storage import journal, locking
from tests.sweeps.helpers import AGENT, ENV, run_sweep

FORMAT_1_LOG = Path(__file__).parents[2] / "data/format-1/journal/0fc66094f8ea.log"
RECORDS = strategies.lists(
    array_strategies.arrays(np.float32, array_strategies.array_shapes(min_dims=2, max_dims=2)),
    min_size=1,
    max_size=4,
)


def write_log(matrices):
    """Returns a log with a record for each matrix, and the offset of each record's end."""
    with tempfile.TemporaryDirectory() as path, locking.lock_directory(Path(path)) as directory:
        Path(path, "journal").mkdir()
        log, ends = journal.Journal(directory, "id", np.arange(99, dtype=np.uint64), 1), []
        for matrix in matrices:
            log.add_finished(np.arange(len(matrix)), {"curve": matrix})
            log.flush()
            (content,) = journal.read_logs(Path(path))
            ends.append(len(content))
    return content, ends


def assert_log_holds(content, matrices):
    records = journal.decode_log(bytes(content), "id")
    assert [x["curve"].tobytes() for x in records] == [x.tobytes() for x in matrices]


@given(RECORDS, strategies.randoms(use_true_random=True))
def test_log_loses_only_a_damaged_or_truncated_record(matrices, rng):
    content, ends = write_log(matrices)
    assert_log_holds(content, matrices)
    assert not list(journal.decode_log(content, "another id"))
    for offset in 0, 7, len(content) - 1, *rng.sample(range(len(content)), 10):
        index, damaged = np.searchsorted(ends, offset, "right"), bytearray(content)
        assert_log_holds(content[:offset], matrices[:index])
        damaged[offset] ^= 1 << rng.randrange(8)
        is_in_marker = ends[index] - 40 <= offset < ends[index] - 32  # The digest still matches.
        assert_log_holds(damaged, matrices[: index + is_in_marker] + matrices[index + 1 :])


def test_damaged_record_without_a_checksum_is_dropped_or_unchanged():
    content = FORMAT_1_LOG.read_bytes()
    content = content[: 8 + int.from_bytes(content[:8])]
    (expected,) = journal.decode_log(content, "")
    for offset in range(0, len(content), 7):
        damaged = bytearray(content)
        damaged[offset] ^= 1 << offset % 8
        for rows in journal.decode_log(bytes(damaged), ""):
            np.testing.assert_equal(rows, expected)


def test_damaged_results_file_is_rejected(tmp_path):
    run_saved_sweep = functools.partial(run_sweep, AGENT, ENV, seeds=2, episodes=13, out=tmp_path)
    returns, file = run_saved_sweep()["episode_return"].values.tobytes(), tmp_path / "results.nc"
    content = file.read_bytes()
    zeroed = content.replace(returns, bytes(len(returns)))
    flipped = [
        content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in range(0, len(content), 97)
    ]
    for damaged in zeroed, zeroed[:-40], zeroed[:-40] + bytes(40), content[:-999], *flipped:
        file.write_bytes(damaged)
        with pytest.raises(OSError, match=r"is damaged|cannot be read"):
            jaxac.load(tmp_path)
    with pytest.raises(OSError, match="is damaged"):
        run_saved_sweep()


def test_journal_of_another_sweep_is_ignored(tmp_path, step_counter):
    options = {"seeds": 3, "steps": 700, "checkpoint_seconds": 1e-9}
    for name, agent, limit in ("other", AGENT.replace(actor_lr=0), 1000), ("own", AGENT, 0):
        step_counter.count, step_counter.limit = 0, limit
        with pytest.raises(KeyboardInterrupt):
            run_sweep(agent, ENV, out=tmp_path / name, **options)
    shutil.copytree(tmp_path / "other/journal", tmp_path / "own/journal", dirs_exist_ok=True)
    step_counter.limit = np.inf
    results = run_sweep(AGENT, ENV, out=tmp_path / "own", **options)
    xr.testing.assert_identical(results, run_sweep(AGENT, ENV, **options))
