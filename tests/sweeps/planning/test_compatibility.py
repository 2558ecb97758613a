"""A directory serves a request only if that computes the same thing."""

import functools
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, envs, networks
from jaxac.sweeps.execution.scheduler import Scheduler
from jaxac.sweeps.planning import fingerprints
from tests.marks import mark_slow
from tests.sweeps import helpers
from tests.sweeps.helpers import AGENT, ENV

run_sweep = functools.partial(helpers.run_sweep, seeds=1, episodes=13)
SCRIPT = """
import jax.numpy as jnp, numpy as np, jaxac
REWARD, TABLE = 1.0, np.arange(5000.0)

class Task(jaxac.Env):
    max_steps: int = 3
    observation_space = action_space = jaxac.Box(-1, 1)

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, key, index, action):  # A comment.
        return index + 1, 0.5 * action, REWARD + 0 * jnp.asarray(TABLE)[index], False

class Learner(jaxac.Agent):
    rate: float = 0.1

    def init(self, key, env):
        return jnp.zeros(1)

    def explore(self, noise, state, obs):
        return state

    def mean_action(self, state, obs):
        return 2 * state

    def learn(self, key, state, step):
        return state + self.rate * step.reward, {}
"""


@pytest.fixture
def load_script(monkeypatch):
    def load_module(old="", new=""):
        assert old in SCRIPT
        monkeypatch.setitem(sys.modules, "script", module := types.ModuleType("script"))
        exec(SCRIPT.replace(old, new), vars(module))
        return module

    return load_module


def run_script(script, **options):
    return run_sweep(script.Learner(), script.Task(), **options)


def test_edited_code_is_rejected_and_edited_comments_are_not(tmp_path, load_script, monkeypatch):
    run_saved = functools.partial(run_script, out=tmp_path, grid={"rate": [0.1]}, eval_every=13)
    expected = run_saved(load_script())
    monkeypatch.delattr(Scheduler, "compute_runs")
    edits = [
        ("= 1.0", "= 2.0", "Task"),
        ("0.5 * action", "0.5 + action", "Task"),
        ("arange(5000.0)", "arange(5000.0) + (np.arange(5000) == 2500)", "Task"),
        ("Box(-1, 1)", "Box(-1, 2)", "Task"),
        ("state + self", "state - self", "Learner"),
        ("2 * state", "3 * state", "Learner"),
        ("return jnp.zeros(1)", "return jnp.ones(1)", "Learner"),
    ]
    for old, new, name in edits:
        with pytest.raises(FileExistsError, match=f"a constant of {name} has changed"):
            run_saved(load_script(old, new))
    for grid in {"rate": [0.5]}, {"rate": [0.1, 0.5]}:  # The runs would be mixed.
        with pytest.raises(FileExistsError, match="Task has changed"):
            run_saved(load_script(*edits[0][:2]), grid=grid)
    for edit in ("A comment.", "Another.\n\n        'And a docstring.'"), ("index", "count"):
        xr.testing.assert_identical(run_saved(load_script(*edit)), expected)

    run_saved(load_script(*edits[0][:2]), assume_same_code=True)
    xr.testing.assert_identical(run_saved(load_script(*edits[0][:2])), expected)


def test_constant_edited_in_one_process_takes_effect(load_script):
    script = load_script()
    assert (run_script(script)["episode_return"] == 3).all()
    script.REWARD = 2.0
    assert (run_script(script)["episode_return"] == 6).all()


@pytest.mark.slow
def test_edit_is_detected_without_a_common_program(tmp_path, load_script):
    run_script(load_script(), grid={"max_steps": [4]}, out=tmp_path)
    with pytest.raises(FileExistsError, match="Task has changed"):
        run_script(load_script("= 1.0", "= 2.0"), grid={"max_steps": [5]}, out=tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is unfinished")
def test_cell_that_neither_request_had_is_computed(tmp_path, load_script):
    script = load_script()
    for name, rate in ("a", 0.1), ("b", 0.2), ("a", 0.2):
        run_sweep({name: script.Learner()}, script.Task(), {"rate": [rate]}, out=tmp_path)
    assert jaxac.load(tmp_path)["finished"].sum() == 3


@pytest.mark.slow
def test_code_may_change_while_nothing_is_saved(tmp_path, load_script, step_counter):
    step_counter.limit = -1
    with pytest.raises(KeyboardInterrupt):
        run_script(load_script(), out=tmp_path)
    step_counter.limit = np.inf
    assert (run_script(load_script("= 1.0", "= 2.0"), out=tmp_path)["episode_return"] == 6).all()


def test_after_an_upgrade_only_user_code_needs_confirmation(tmp_path, load_script, monkeypatch):
    runs = [
        functools.partial(run_sweep, AGENT, ENV, out=tmp_path / "builtin"),
        functools.partial(run_script, load_script(), out=tmp_path / "user"),
    ]
    expected = [run() for run in runs]
    monkeypatch.setattr(fingerprints, "_hash_versions", lambda: 1)
    xr.testing.assert_identical(runs[1](), expected[1])  # The traces are still equal.
    monkeypatch.setattr(fingerprints, "compute_fingerprint", lambda *_: "another trace")
    xr.testing.assert_identical(runs[0](), expected[0])
    with pytest.raises(FileExistsError, match=r"Task cannot be compared.*assume_same_code=True"):
        runs[1]()
    xr.testing.assert_identical(runs[1](assume_same_code=True), expected[1])


def test_user_code_without_a_saved_fingerprint_needs_confirmation(tmp_path, load_script):
    expected = run_script(load_script())
    expected.to_netcdf(tmp_path / "results.nc", engine="h5netcdf")  # As jaxac 0.4.0 saved it.
    with pytest.raises(FileExistsError, match="Task cannot be compared"):
        run_script(load_script(), out=tmp_path)
    for is_confirmed in True, False:
        results = run_script(load_script(), out=tmp_path, assume_same_code=is_confirmed)
        xr.testing.assert_identical(results, expected)


@pytest.mark.slow
def test_unchanged_script_resumes_in_a_new_process(tmp_path):
    call = """
class Decay:
    def __call__(self, step):
        return 1.0 if "a" in {"a", "b", "c"} else 0.0
named = {"own": Learner(), "linear": jaxac.agents.SEGAC(critic_schedule=Decay())}
grid = {"actor_schedule": [lambda step: 1.0, lambda step: REWARD / 2, Decay()]}
jaxac.sweep(named, Task(), grid, seeds=1, episodes=2, out="out")
"""
    for comment in "", "# A new comment.\n":
        (tmp_path / "script.py").write_text(comment + SCRIPT + call)
        process = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
    assert "holds 6 of these 6 runs" in process.stderr


@pytest.mark.slow
def test_another_flax_model_is_rejected_by_its_field(tmp_path):
    import flax.linen as nn

    def run_model(width, activation):
        model = nn.Sequential([nn.Dense(width), activation, nn.Dense(2)])
        network = networks.Custom(init=model.init, apply=model.apply)
        return run_sweep(agents.SEGAC(actor_network=network), ENV, out=tmp_path)

    xr.testing.assert_identical(run_model(2, nn.tanh), run_model(2, nn.tanh))
    for arguments in (3, nn.tanh), (2, nn.relu):
        with pytest.raises(FileExistsError, match=r"SEGAC\.actor_network\.apply has changed"):
            run_model(*arguments)


@pytest.mark.slow
def test_long_arrays_in_a_container_field_are_compared(tmp_path):
    class Terrain(envs.PuddleWorld):
        tables: dict

    heights = jnp.zeros(5000)
    run_sweep(AGENT, Terrain(tables={"height": heights}), out=tmp_path)
    with pytest.raises(FileExistsError, match=r"env\.tables is"):
        run_sweep(AGENT, Terrain(tables={"height": heights.at[2500].set(1)}), out=tmp_path)


@pytest.mark.parametrize(
    "context, attribute, value",
    [
        mark_slow(
            functools.partial(jax.threefry_partitionable, False), "threefry_partitionable", "False"
        ),
        mark_slow(functools.partial(jax.default_prng_impl, "rbg"), "prng_impl", "rbg"),
    ],
)
def test_prng_settings_are_obeyed_and_recorded(tmp_path, context, attribute, value):
    default = run_sweep(agents.SEGAC(), ENV, out=tmp_path)
    with context():
        results = run_sweep(agents.SEGAC(), ENV)
        expected = jaxac.train(jax.random.key(0), agents.SEGAC(), ENV, episodes=13)[1]
        with pytest.raises(FileExistsError, match=f"{attribute} is .* there and {value} here"):
            run_sweep(agents.SEGAC(), ENV, out=tmp_path)
    np.testing.assert_allclose(results["episode_return"][0], expected["episode_return"], rtol=1e-4)
    assert results.attrs[attribute] == value and not results.equals(default)


SIMULATOR = """
import gymnasium, numpy as np
REWARD, ACTIONS = 1.0, []

class Simulator(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, table):
        self.table = table

    def reset(self, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):  # A comment.
        ACTIONS.append(action)
        return np.zeros(1), REWARD + self.table[2500], True, False, {}

def make_env():
    return jaxac.envs.make(Simulator, table=np.arange(5000) == 1)
"""


@pytest.mark.slow
def test_edited_simulator_is_rejected_and_one_that_logs_is_not(tmp_path, load_script):
    def load_simulator(old="", new=""):
        script = load_script()
        exec(SIMULATOR.replace(old, new), vars(script))
        return script

    run_saved, script = functools.partial(run_sweep, AGENT, out=tmp_path), load_simulator()
    expected = run_saved(script.make_env())
    assert len(script.ACTIONS) == 13
    for same in script, load_simulator("A comment.", "Another.\n"):
        xr.testing.assert_identical(run_saved(same.make_env()), expected)
    assert len(script.ACTIONS) == 13 and not same.ACTIONS
    for edit in ("= 1.0", "= 2.0"), ("REWARD +", "REWARD -"), ("== 1", "== 2500"):
        with pytest.raises(FileExistsError, match="holds a different sweep"):
            run_saved(load_simulator(*edit).make_env())
