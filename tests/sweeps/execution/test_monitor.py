"""A running sweep's curves: through a user's function, `load`, TensorBoard and the progress bar."""

import functools
import time

import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac.sweeps.execution import batch, monitor, scheduler
from jaxac.sweeps.execution.batch import Batch
from tests.marks import mark_slow
from tests.sweeps.helpers import AGENT, ENV

run_sweep = functools.partial(jaxac.sweep, AGENT, ENV, seeds=2, steps=600, progress=False)


@pytest.fixture
def slow_chunks(step_counter, monkeypatch):
    """The main thread polls several times during each chunk."""
    advance_runs = Batch.advance_runs
    monkeypatch.setattr(Batch, "advance_runs", lambda *x: time.sleep(0.01) or advance_runs(*x))
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0.002)
    monkeypatch.setattr(batch, "MIN_UPDATE_SECONDS", 0)
    monkeypatch.setattr(monitor, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(monitor, "MIN_INTERVAL_RATIO", 0)


def assert_is_prefix(partial, final):
    for name in "episode_return", "td_error":
        is_present = partial[name].notnull()
        xr.testing.assert_equal(partial[name], final[name].where(is_present))
        assert (is_present.astype(int).diff("step") <= 0).all()


@pytest.mark.parametrize(
    "options", [{}, mark_slow({"width": 2, "steps": 6000, "window_size": 600})]
)
def test_listener_receives_growing_copies_and_the_final_results(slow_chunks, options):
    snapshots = []
    results = run_sweep(callback=snapshots.append, keep_states=True, **options)
    counts = [x["episode_return"].count("step").max().item() for x in snapshots]
    assert counts == sorted(counts) and len(set(counts)) > 3
    assert snapshots[-1]["finished"].all() and not snapshots[0]["finished"].any()
    for snapshot in snapshots[:: len(snapshots) // 5]:
        assert_is_prefix(snapshot, results)
    xr.testing.assert_equal(snapshots[-1]["episode_return"], results["episode_return"])


def test_listener_stops_the_sweep_and_load_shows_its_curves_so_far(tmp_path, slow_chunks):
    def stop_early(results):
        if results["episode_return"].count() >= 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sweep(steps=1800, out=tmp_path, callback=stop_early)
    with pytest.warns(UserWarning, match="2 of 2 runs are missing"):
        partial = jaxac.load(tmp_path)
    assert 3 <= partial["episode_return"].count() < 60
    assert_is_prefix(partial, run_sweep(steps=1800, out=tmp_path))


def test_progress_shows_the_latest_return(capsys):
    results = run_sweep(seeds=1, progress=True)
    assert (
        f"episode_return {results['episode_return'].values[0, -1]:.4g}]" in capsys.readouterr().err
    )


def test_invalid_listeners_are_rejected():
    with pytest.raises(TypeError, match="callback must be a function"):
        run_sweep(callback=[print])
    with pytest.raises(TypeError, match="tensorboard must be the path"):
        run_sweep(tensorboard=True)


@pytest.mark.slow
def test_tensorboard_reads_each_point_once_after_a_second_call(tmp_path, slow_chunks):
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

    named_agents = {"../a/b": AGENT, "c" * 300: AGENT.replace(discount=0.5)}
    options = {"seeds": [7], "progress": False, "keep_states": True, "out": tmp_path / "out"}
    for steps in 240, 600:
        results = jaxac.sweep(
            named_agents, ENV, steps=steps, tensorboard=tmp_path / "tb", **options
        )
    reader = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "tb")).Reload()
    first, second = sorted(reader.Runs())
    assert first == "agent=..%2Fa%2Fb/seed=7" and second.startswith("agent=ccc")
    for index, run in enumerate([first, second]):
        for name in "episode_return", "td_error":
            points = [(x.step, x.value) for x in reader.Scalars(run, name)]
            np.testing.assert_array_equal(points, np.c_[results["step"], results[name][index, 0]])
