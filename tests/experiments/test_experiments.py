import sys

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from experiments.benchmarks import fit, wide
from experiments.benchmarks.runner import make_jaxac_command, run_benchmark
from experiments.zhang2016 import agreement, reproduce, rows
from experiments.zimmer2016 import protocol, report
from jaxac import agents, envs
from jaxac.backend import arithmetic
from jaxac.sweeps.planning.grid import expand_grid


@pytest.mark.slow
def test_published_means_are_within_resampled_intervals():
    """Covers all incremental rows, and one least-squares row per task."""
    tables = []
    for task in rows.TASKS:
        names = [name for name in rows.PUBLISHED.xs(task).index if not name.startswith("RLS")]
        results = rows.run_rows(task, [*names, "RLSEGAC-D-N"], seeds=120, progress=False)
        tables.append(agreement.compare_with_published(task, results))
    inside = pd.concat(tables)["inside"]
    assert len(inside) == 36 and inside.sum() >= 33


@pytest.mark.slow
def test_reproduce_prints_every_row_and_draws_three_figures(tmp_path):
    result = CliRunner().invoke(reproduce.main, ["--seeds", "2", "--figures", str(tmp_path)])
    assert sum(line.count("±") == 4 for line in result.stdout.splitlines()) == 32
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_report_table_handles_regression_and_divergence():
    """One seed solves Pendulum at its second evaluation and then regresses; the other diverges."""
    scores = [[[-900, -150, -180, -400], [-800, np.nan, np.nan, np.nan]]]
    results = xr.Dataset(
        {
            "eval_return": (("agent", "seed", "step"), scores),
            "diverged": (("agent", "seed"), [[False, True]]),
        },
        coords={"agent": ["a"], "step": [10, 20, 30, 40]},
    )
    assert report.make_table("pendulum", results).loc["a"].tolist() == [
        *(1, np.inf, np.inf, 0),
        *(-475, -650, 0, 1),
    ]


def test_each_agent_has_eight_valid_candidates():
    for task in protocol.TASKS.values():
        for agent in protocol.AGENTS.values():
            setups = expand_grid(
                agent, task.env, None, protocol.make_candidates(task, agent)
            ).setups
            assert len(set(setups)) == 8


def test_run_benchmark_reports_step_time_and_speedup():
    def make_worker_command(warmup_seconds, round_seconds):
        statement = (
            f"print({round_seconds} if int(line) else {warmup_seconds}, 1000, -7, flush=True)"
        )
        return [sys.executable, "-c", f"for line in open(0): {statement}"]

    table = run_benchmark(
        {"peer": make_worker_command(2, 2), "jaxac": make_worker_command(3.5, 0.5)}, rounds=2
    )
    assert table.drop(columns="peak MB").values.tolist() == [[2000, 1, 0, -7], [500, 4, 3, -7]]
    assert table["peak MB"].between(1, 100).all()


def test_gymnax_study_runs_only_when_named(monkeypatch):
    env_names = []

    def record_env_names(*names):
        env_names.extend(names)
        return pd.DataFrame()

    monkeypatch.setattr(wide, "time_adapters", record_env_names)
    for name in wide.STUDIES.keys() - {"adapters", "gymnax"}:
        monkeypatch.setitem(wide.STUDIES, name, pd.DataFrame)
    CliRunner().invoke(wide.main, [], catch_exceptions=False)
    assert env_names == ["gymnasium:Pendulum-v1", "playground:PendulumSwingup"]
    CliRunner().invoke(wide.main, ["gymnax"], catch_exceptions=False)
    assert env_names[2:] == ["gymnax:Pendulum-v1"]


def test_count_flops_matches_traced_matrix_products(monkeypatch):
    monkeypatch.setattr(
        arithmetic, "_apply_dense_to_batch", lambda x, matrix, bias: x @ matrix + bias
    )
    agent = agents.DENFAC(iterations=2, critic_steps=3, actor_steps=2, hidden=(7, 5))
    state = agent.init(key := jax.random.key(0), env := envs.Pendulum())

    def count(jaxpr):
        total = 0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                (summed, _), _ = equation.params["dimension_numbers"]
                left = equation.invars[0].aval.shape
                total += 2 * equation.outvars[0].aval.size * np.prod([left[i] for i in summed])
            inner = jaxprs_in_params(equation.params)
            total += equation.params.get("length", 1) * sum(map(count, inner))
        return total

    traced = jax.make_jaxpr(agent.fit)(key, state).jaxpr
    live, _ = dce_jaxpr(traced, [True] * len(traced.outvars))
    assert fit.count_flops(agent, env) == count(live)


@pytest.mark.slow
def test_benchmark_worker_gives_equal_returns_through_train_and_sweep():
    options = {"budget": {"episodes": 10}, "runs": 2}
    commands = {
        name: make_jaxac_command("RAC", "puddle-world", sweep=name == "sweep", **options)
        for name in ("train", "sweep")
    }
    returns = run_benchmark(commands, rounds=1)["return"]
    assert returns["train"] == pytest.approx(returns["sweep"], rel=0.05) and returns["train"] < 0
