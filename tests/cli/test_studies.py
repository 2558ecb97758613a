"""Study files, against the Python calls that they stand for."""

import codecs
import shlex
import sys
import tomllib
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import jaxac
from jaxac import agents, envs, networks, policies, presets
from jaxac.cli import documents, main, studies

STUDY = """\
steps = 50000
seeds = [3, 7]
keep_states = true
out = "résultats/new"  # A comment.

[agents.td3]
hidden = [8, 4]
optimizer = "sgd"

[agents.tuned]
type = "preset:puddle-world"
policy.std = 0.5
actor_network = { type = "mlp", hidden = [2] }

[envs.cart-pole]
failure_reward = "none"
random_start = true

[grid]
actor_lr = [0.5, 1e-3]
"""
MINIMAL = 'agent = "segac"\nenv = "puddle-world"\nepisodes = 4\n'
MODULE = """
import jaxac

class OwnAgent(jaxac.agents.SEGAC):
    label: str = "a"

class OwnEnv(jaxac.envs.Pendulum):
    wind: float = 0.0

def create_env(wind):
    return OwnEnv(wind=2 * wind)
"""


@pytest.fixture(autouse=True)
def isolate_directory_and_modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_module", None)


def invoke_cli(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


def read_study(text):
    Path("study.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return studies.read_study(Path("study.toml"))


def record_sweep_call(arguments):
    with mock.patch.object(jaxac, "sweep") as sweep:
        result = invoke_cli(f"sweep {arguments} --dry-run")
    assert result.exit_code == 0, result.output
    return sweep.call_args


def test_file_gives_sweep_arguments_and_flags_override_it(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "study.toml.txt").write_text(STUDY, encoding="utf-8")
    (named_agents, named_envs, grid), options = record_sweep_call("a/study.toml")
    assert named_agents == {
        "td3": agents.TD3(hidden=(8, 4), optimizer=jaxac.fitting.OPTIMIZERS["sgd"]),
        "tuned": presets.PUDDLE_WORLD.replace(std=0.5, actor_network=networks.MLP(hidden=(2,))),
    }
    assert named_envs == {"cart-pole": envs.CartPole(random_start=True)}
    assert grid == {"actor_lr": [0.5, 0.001]}
    expected = {"seeds": [3, 7], "keep_states": True, "dry_run": True}
    assert options == expected | {"steps": 50_000, "out": tmp_path / "a" / "résultats" / "new"}

    call = record_sweep_call("a/study actor_lr=1 std=2 --episodes 5 --no-keep-states --out b")
    assert call.args[2] == {"actor_lr": [1], "std": [2]}
    assert call.kwargs == expected | {"episodes": 5, "keep_states": False, "out": tmp_path / "b"}


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + STUDY.encode(),
        STUDY.replace("\n", "\r\n").encode("utf-16"),
        STUDY.encode("cp1252"),
        STUDY.replace("/new", "\\new"),
        STUDY.replace("/new", "\\\\new"),
        STUDY.replace('"sgd"', "“SGD”").replace("true", "True").replace('"none"', "None"),
        STUDY.replace("50000", "50k").replace("0.5", ".5").replace("[8, 4]", "8x4"),
        STUDY.replace("50000", "50,000").replace("keep_states", "Keep-States"),
        STUDY.replace("50000", "5e4").replace("[3, 7]", '"3, 7"').replace("0.5", '"0.5"'),
    ],
    ids=range(9),
)
def test_file_variant_gives_same_study(content):
    assert read_study(content) == read_study(STUDY)


KEYS = st.text("ab_1", min_size=1, max_size=3)
SCALARS = st.sampled_from(["1", "-2_0", "true", "'a\\n#'", '"=, 5k]"', '"\\"\\\\"', "2020-01-01"])
VALUES = st.recursive(
    SCALARS,
    lambda values: (
        st.builds(
            lambda x, s: f"[{s.join(x)}]",
            st.lists(values, max_size=3),
            st.sampled_from([",", ", # '\n"]),
        )
        | st.builds("{{ {} = {} }}".format, KEYS, values)
    ),
    max_leaves=6,
)


@settings(max_examples=20)
@given(st.dictionaries(KEYS, VALUES))
def test_valid_toml_is_read_as_by_tomllib(tmp_path_factory, table):
    text = "[a.b]\n" + "".join(f"{key} = {value}\n" for key, value in table.items())
    (path := tmp_path_factory.getbasetemp() / "valid.toml").write_text(text)
    assert documents.read_document(path) == tomllib.loads(text)


def test_settings_and_samples_are_combined_with_grid():
    study = read_study(
        f"""{MINIMAL}
        [[settings]]
        policy = "gaussian"
        [search]
        count = 3
        seed = 1
        actor_lr = {{ loguniform = [1e-4, 0.1] }}
        trace_decay.uniform = [0.5, 0.6]
        features.per_dimension = {{ uniform = [2, 3] }}
        [grid]
        discount = [0.9, 1]"""
    )
    distributions = {
        "actor_lr": stats.loguniform(1e-4, 0.1),
        "trace_decay": stats.uniform(0.5, 0.6 - 0.5),
        "features.per_dimension": stats.randint(2, 4),
    }
    listed = [{"policy": policies.Gaussian()}, *jaxac.sample_settings(distributions, 3, seed=1)]
    assert study.grid == [x | {"discount": discount} for x in listed for discount in (0.9, 1)]


def test_own_classes_are_found_beside_file_and_in_current_directory(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "own_module.py").write_text(MODULE)
    (tmp_path / "a" / "study.toml").write_text(
        """steps = 1
        agent = { type = "own_module:OwnAgent", label = "a:b", policy.std = 3 }
        env = { type = "own_module:create_env", wind = 1.5, max_steps = 7 }"""
    )
    agent, env, _ = record_sweep_call("a/study.toml").args
    module = sys.modules.pop("own_module")
    assert agent == module.OwnAgent(label="a:b").replace(std=3)
    assert env == module.OwnEnv(wind=3, max_steps=7)

    (tmp_path / "own_module.py").write_text(MODULE.replace("0.0", "4.0"))
    _, named_envs, _ = record_sweep_call("segac own_module.py:OwnEnv,pendulum").args
    assert named_envs["own_module.py:OwnEnv"].wind == 4
    assert "did you mean 'OwnEnv'" in invoke_cli("sweep segac own_module:OwnEvn").stderr
    assert "did you mean 'own_module'" in invoke_cli("sweep segac own_modul:OwnEnv").stderr
    assert "must give a jaxac.Agent" in invoke_cli("sweep own_module:OwnEnv pendulum").stderr
    assert "wind=4" in invoke_cli("list own_module:OwnEnv").stdout


def test_gymnasium_class_takes_options():
    pytest.importorskip("gymnasium")
    from tests.envs.adapters.simulators import BasicEnv

    table = 'type = "tests.envs.adapters.simulators:BasicEnv"\nreward = 2.5\nmax_steps = 1e1'
    env = read_study(f'agent = "td3"\n[env]\n{table}').env
    assert env == envs.make(BasicEnv, reward=2.5, max_steps=10)


@pytest.mark.parametrize(
    "text, message",
    [
        ("sedes = 3", "study.toml: unknown key 'sedes'; did you mean 'seeds'?"),
        ("[gird]", "study.toml: unknown table 'gird'; did you mean 'grid'?"),
        ("[grid]\nactor_rl = [1]", "study.toml: 'actor_rl' is not an option of SEGAC"),
        ("[report]\nmetrci = 'a'", "[report]: unknown key 'metrci'; did you mean 'metric'?"),
        ("[report]\nmetric = 'eval_return'", "recorded only with eval_every"),
        ("[report]\nat = 5", "[report]: "),
        ("[report]\nlatex = true", "requires out or plots"),
        ("[report]\nplots = 'study.toml/a'", "Not a directory"),
        ("[report]\nseeds = 3", "seeds is in [report], but must precede"),
        ("[eval_envs.pendulum]\nmas = 1", "Pendulum has no option 'mas'; did you mean 'mass'"),
        ("[agents.td3]", "both agent and agents"),
        ("[select]", "[select] requires [grid]"),
        ("[settings]\nstd = 1", "in two brackets"),
        ("[search]\nstd = [1]", "count, the number of settings, is required"),
        ("[search]\ncount = 2\nstd.logunifrom = [1, 2]", "did you mean 'loguniform'?"),
        ("[search]\ncount = 2\nstd.loguniform = [0, 2]", "0 < low < high"),
        ("[grid]\nhidden = [64, 64]", "is ambiguous"),
        ("[grid]\nstd = [0,001]", "line 5"),
        ("[grid]\nstd = 0,5", "not '0,5'"),
        ("eval_every = 1.000", "eval_every 1.000 is ambiguous"),
        ("episodes = 5", "'episodes = 5'"),
    ],
)
def test_invalid_file_prints_one_line_before_training(text, message):
    Path("study.toml").write_text(MINIMAL + text)
    with mock.patch.object(jaxac, "sweep", side_effect=AssertionError):
        result = invoke_cli("sweep study.toml")
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1


def test_missing_file_gets_nearest_name():
    Path("study.toml").touch()
    assert "did you mean 'study.toml'" in invoke_cli("sweep stduy.toml").stderr


@pytest.mark.slow
def test_study_of_two_tasks_matches_api_and_deploys_best_run(tmp_path):
    Path("study.toml").write_text(
        """agent = "segac"
        episodes = 4
        seeds = 3
        keep_states = true
        out = "runs"
        envs.near = { type = "puddle-world", goal_distance = 1.3 }
        envs.far = { type = "puddle-world", goal_distance = 1.2 }
        grid.actor_lr = [0.001, 0.01]
        report.latex = true"""
    )
    stdout = invoke_cli("sweep study.toml").stdout
    tasks = {k: envs.PuddleWorld(goal_distance=x) for k, x in {"near": 1.3, "far": 1.2}.items()}
    grid = {"actor_lr": [0.001, 0.01]}
    expected = jaxac.sweep(agents.SEGAC(), tasks, grid, seeds=3, episodes=4, keep_states=True)
    xr.testing.assert_identical(jaxac.load("runs"), expected)
    assert [line.split()[0] for line in stdout.splitlines()[2:6]] == ["near", "near", "far", "far"]
    aggregates = jaxac.analysis.aggregate_scores(expected).format_intervals()
    assert all(cell in stdout for cell in aggregates["iqm"])
    assert Path("runs/episode_return_aggregates.tex").read_text() == aggregates.to_latex()
    assert Path("runs/episode_return_performance_profiles.png").exists()

    invoke_cli("export runs policy --task far --no-batched")
    policy = jax.export.deserialize(bytearray(Path("policy").read_bytes()))
    trained, obs = jaxac.analysis.load_best_agent(expected, task="far"), np.float32([0.2, 0.4])
    np.testing.assert_allclose(policy.call(obs), trained.act(obs), rtol=1e-5)
    assert "pass --overwrite" in invoke_cli("export runs policy --task far").stderr
    trained.save("agent.npz")
    invoke_cli("animate agent.npz puddle-world episode.gif --speed 100")
    assert Image.open("episode.gif").n_frames > 1


@pytest.mark.slow
def test_select_table_matches_api():
    Path("study.toml").write_text(
        """env = "puddle-world"
        episodes = 4
        seeds = 2
        agents.tuned = { type = "segac", grid.actor_lr = [0.001, 0.003, 0.01] }
        agents.fixed = { type = "segac" }
        select = { stages = [[2, 1]], budgets = { 2 = 2 } }"""
    )
    assert "6, of which 6" in invoke_cli("sweep study.toml --dry-run").stdout
    stdout = invoke_cli("sweep study.toml").stdout
    options = {"episodes": 4, "seeds": 2, "stages": [(2, 1)], "budgets": {2: 2}}
    grid = {"actor_lr": [0.001, 0.003, 0.01]}
    expected = jaxac.select(agents.SEGAC(), envs.PuddleWorld(), grid, **options)
    assert f"Selected for tuned: actor_lr={expected.setting['actor_lr']}\n" in stdout
    assert f"{expected.results['episode_return'][:, -1].astype(float).mean():.5g}" in stdout
