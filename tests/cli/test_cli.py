import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
from click.testing import CliRunner

import jaxac
from jaxac import agents, envs
from jaxac.cli import main, output

SAVED_SWEEP = Path(__file__).parents[1] / "data" / "format-1"


def invoke_cli(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


@pytest.mark.slow
def test_sweep_matches_api_and_report_writes_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep_result = invoke_cli(
        "sweep segac puddle-world actor_lr=1e-3,.005 epsilon=0.01,1 --episodes 5 --out x"
    )
    grid = {"actor_lr": [0.001, 0.005], "epsilon": [0.01, 1]}
    expected = jaxac.sweep(agents.SEGAC(), envs.PuddleWorld(), grid, seeds=10, episodes=5)
    xr.testing.assert_identical(jaxac.load("x"), expected)
    mean = expected["episode_return"].isel(actor_lr=0, epsilon=0, episode=-1).astype(float).mean()
    assert sweep_result.stdout.splitlines()[2].split()[:3] == ["0.001", "0.01", f"{mean:.5g}"]

    assert invoke_cli("report x").stdout.startswith(sweep_result.stdout)
    assert invoke_cli("report x --metric total_steps").stdout.startswith("total_steps;")
    range_result = invoke_cli("report x --metric episode-length --at 2-4 --plots p")
    assert "averaged over episodes 2 to 4" in range_result.stdout
    plot_paths = sorted(str(path) for path in tmp_path.glob("p/*"))
    assert [path.rsplit("length_")[-1] for path in plot_paths] == [
        "heat_map.png",
        "learning_curves.png",
    ]
    assert (tmp_path / "x" / "episode_return_heat_map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command, expected",
    [
        ("SEGAC,stac MountainCar --steps 2e3 --eval-every 1000", "eval_return at step 2000"),
        ("cacla+ CartPole hidden=4x4 --episodes 3 --eval-every 3", "eval_return at episode 3"),
        ("segac puddle-world --episodes 5 --metrics episode-length --record-every 2", "length at"),
        ("segac mountain_car --seeds 1 --episodes 5", "episode_return at episode 5"),
        ("segac puddle-world critic_lr=1e9,1e10 --episodes 5", "NaN     0        10"),
    ],
)
def test_sweep_and_report_accept_option_combinations(tmp_path, command, expected):
    assert expected in invoke_cli(f"sweep {command} --out {tmp_path}").stdout
    assert "Wrote" in invoke_cli(f"report {tmp_path}").stdout


@pytest.mark.parametrize(
    "command, message",
    [
        ("sweep segc puddle-world --episodes 1", "did you mean 'segac'"),
        ("sweep segac puddle --episodes 1", "did you mean 'puddle-world'"),
        ("sweep segac puddle-world", "exactly one of episodes and steps"),
        ("sweep segac puddle-world discount=1.5 --episodes 1", "[0, 1], not 1.5"),
        ("sweep segac puddle-world discount=high --episodes 1", "not 'high'"),
        ("sweep segac puddle-world discount --episodes 1", "NAME=VALUE"),
        ("sweep segac puddle-world std=1 std=2 --episodes 1", "given twice"),
        ("sweep segac puddle-world --episodes ten", "episodes must be a whole number"),
        ("sweep td3 pendulum hidden=64,64 --steps 1", "write layer sizes as 64x64"),
        ("sweep td3 pendulum optimizer=adma --steps 1", "did you mean 'adam'"),
        ("sweep segac puddle-world --episodes 1e6 --seeds 1e6", "the results of 1,000,000 runs"),
        ("sweep segac puddle-world --episodes 1 --seeds 1,000", "--seeds has '1,000'"),
        ("sweep segac puddle-world --episodes 1 --seeds 1,500", "--seeds 1,500 is ambiguous"),
        ("sweep segac puddle-world --episodes 1 --seeds 9-5,1", "--seeds has the descending"),
        ("sweep segac puddle-world --episodes 1 --seeds 0-9999999999", "--seeds must list"),
        ("sweep segac puddle-world --episodes 1 --seeds 1e10", "seeds must be at most"),
        ("sweep segac puddle-world max_steps=1e10 --episodes 1", "max_steps must be at most"),
        ("sweep segac puddle-world max_steps=10,000 --episodes 1", "max_steps has '10,000'"),
        ("sweep segac puddle-world actor_lr=0,001 --episodes 1", "actor_lr has '0,001'"),
        ("sweep segac puddle-world --steps 10.000", "--steps 10.000 is ambiguous"),
        ("sweep segac puddle-world --episodes 50,100", "--episodes must be a whole number"),
        ("sweep segac puddle-world --episodes inf", "--episodes must be a whole number"),
        ("sweep segac puddle-world --actor-rl 1 --episodes 1", "did you mean '--actor-lr'"),
        ("sweep segac puddle-world --episode 1", "did you mean '--episodes'"),
        ("sweep segac", "Missing argument 'ENV'"),
        (f"report {SAVED_SWEEP} --at inf", "--at must be a whole number"),
        (f"report {SAVED_SWEEP} --at 1.5", "--at must be a whole number"),
        (f"report {SAVED_SWEEP} --at -1", "--at must be a positive number"),
        (f"report {SAVED_SWEEP} --at 2-99", "--at 2-99: at=slice(2, 99) extends beyond"),
        ("report nowhere", "holds no sweep"),
        ("list nothing", "unknown name 'nothing'"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(command, message):
    result = invoke_cli(command)
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1


def test_dry_run_prints_run_count():
    assert "10, of which 10" in invoke_cli("sweep segac puddle-world --episodes 5 --dry-run").stdout


def test_report_counts_missing_runs(tmp_path):
    stdout = invoke_cli(f"report {SAVED_SWEEP} --plots {tmp_path}").stdout
    assert "1 of 12 runs are missing" in stdout and "diverged  missing" in stdout


@pytest.mark.parametrize(
    "env_name, minimize, last_line",
    [
        ("CartPole", None, "Best: discount=0.99999"),
        ("PuddleWorld", None, "Best: discount=0.99995"),
        ("CustomEnv", False, "Best: discount=0.99999"),
        ("CustomEnv", None, "To rank by eval_length, give jaxac report --minimize or --maximize."),
    ],
)
def test_best_line_is_exact_and_needs_known_direction(env_name, minimize, last_line):
    variables = {"eval_length": (("discount", "seed"), [[9], [500]]), "diverged": False}
    results = xr.Dataset(variables, {"discount": [0.99995, 0.99999]}, {"env": env_name})
    summary = jaxac.analysis.summary(results, "eval_length")
    text = output.format_summary(results, "eval_length", None, minimize, summary=summary)
    assert text.splitlines()[-1] == last_line


def test_sigterm_exit_status_is_passed_through_with_one_line(monkeypatch):
    monkeypatch.setattr(jaxac, "sweep", lambda *args, **options: sys.exit(143))
    result = invoke_cli("sweep segac puddle-world --episodes 1")
    assert result.exit_code == 143 and "SIGTERM" in result.stderr and result.output.count("\n") == 1


def test_list_prints_components_and_defaults():
    full_listing = invoke_cli("list").stdout
    assert all(
        f"\n{name} (" in f"\n{full_listing}" for name in ("rlstac", "mountain-car", "gaussian")
    )
    agent_listing = invoke_cli("list RLSEGAC").stdout
    assert (
        "p0=0.15" in agent_listing
        and "policy.epsilon=0.01" in agent_listing
        and "mountain-car" not in agent_listing
    )


@pytest.mark.slow
def test_compilation_cache_is_written_unless_disabled_and_is_repaired(tmp_path):
    command = [sys.executable, "-m", "jaxac", "sweep", "rac", "mountain-car", "--episodes", "1"]
    env = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    for enabled in False, True:
        env |= {"HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": str(enabled)}
        subprocess.run(command, env=env, check=True, capture_output=True)
        assert any(tmp_path.rglob("jaxac/*chunk*")) == enabled
    (entry,) = tmp_path.rglob("jaxac/*chunk*-cache")
    size = entry.stat().st_size
    os.truncate(entry, 100)
    assert (
        b"Warning" not in subprocess.run(command, env=env, check=True, capture_output=True).stderr
    )
    assert entry.stat().st_size > size / 2
