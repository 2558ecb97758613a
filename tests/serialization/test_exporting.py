"""`Trained.export`, against `Trained.act`."""

import json
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Trained, agents, envs, features
from tests.marks import mark_slow, mark_slow_except

KEY, ENV = jax.random.key(0), envs.MountainCar()
SCRIPT = """
import json, pathlib, sys
sys.modules["jaxac"] = None  # Importing it now fails.
import jax, numpy
policy = jax.export.deserialize(bytearray(pathlib.Path("policy").read_bytes()))
print(json.dumps([policy.call(numpy.array(x)).tolist() for x in json.load(sys.stdin)]))
"""


def make_trained(agent, env=ENV):
    """Returns an agent whose every array differs from its initial value, and is incompressible."""
    generator = np.random.default_rng(0)

    def perturb_leaf(x):
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray(x + generator.uniform(0, 0.02, x.shape), x.dtype) if is_float else x

    return Trained(agent, jax.tree.map(perturb_leaf, agent.init(KEY, env)), env)


def export_and_load(trained, directory, **options):
    trained.export(directory / "policy", **options)
    return jax.export.deserialize(bytearray((directory / "policy").read_bytes()))


def assert_matches_act(trained, policy):
    size = trained.env.observation_space.size
    observations = np.random.default_rng(1).uniform(-0.05, 0.05, (5, size))
    expected = np.stack([trained.act(obs) for obs in observations])
    assert np.ptp(expected, axis=0).min() > 1e-5
    np.testing.assert_allclose(policy.call(observations), expected, atol=2e-6, rtol=1e-5)


@pytest.mark.slow
def test_artefact_runs_in_process_without_jaxac(tmp_path):
    agent, env = agents.TD3(warmup_steps=20, batch_size=8, hidden=(16,)), envs.Pendulum()
    Trained(agent, jaxac.train(KEY, agent, env, steps=100)[0], env).save(tmp_path / "agent")
    (trained := Trained.load(tmp_path / "agent")).export(tmp_path / "policy")
    module = jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes())).mlir_module()
    assert "HIGHEST" in module
    batches = [np.random.default_rng(0).normal(size=(size, 3)).tolist() for size in (1, 7)]
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], input=json.dumps(batches).encode(), cwd=tmp_path
    )
    for batch, actions in zip(batches, json.loads(output), strict=True):
        np.testing.assert_allclose(actions, [trained.act(obs) for obs in batch], atol=1e-5)


@pytest.mark.parametrize("name", mark_slow_except(agents.__all__, "SEGAC"))
def test_artefact_matches_act_and_excludes_learning_state(tmp_path, name):
    trained = make_trained(getattr(agents, name)())
    policy = export_and_load(trained, tmp_path)
    assert policy.platforms == ("cpu", "cuda", "tpu")
    assert_matches_act(trained, policy)
    state, content = trained.state, (tmp_path / "policy").read_bytes()
    actor = state.theta if hasattr(state, "theta") else state.actor.weights
    actor_bytes = {np.asarray(x).tobytes() for x in jax.tree.leaves(actor)}
    large_arrays = {np.asarray(x).tobytes() for x in jax.tree.leaves(state) if x.size > 20}
    assert {x for x in large_arrays if x in content} == large_arrays & actor_bytes


@pytest.mark.slow
@pytest.mark.parametrize("basis", [features.RBF(per_dimension=6), features.Fourier()], ids=str)
def test_artefact_includes_features_with_cpu_forms(tmp_path, basis):
    trained = make_trained(agents.SEGAC(features=basis), envs.CartPole())
    assert_matches_act(trained, export_and_load(trained, tmp_path))


@pytest.mark.parametrize("name", [mark_slow(x) for x in ("wrapped linen", "nnx", "equinox")])
def test_artefact_includes_framework_network(tmp_path, name):
    from tests.test_frameworks import FACTORIES

    trained = make_trained(agents.TD3(actor_network=FACTORIES[name](1)))
    assert_matches_act(trained, export_and_load(trained, tmp_path))


class GainAgent(jaxac.Agent):
    """It takes only one observation, and its initial state holds a placeholder of infinity."""

    def init(self, key, env):
        return {"gain": jnp.arange(env.observation_space.size) / 10, "minimum": jnp.array(jnp.inf)}

    def mean_action(self, state, obs):
        return jnp.vdot(state["gain"], obs)[None]


def make_gain_agent(env):
    return Trained(GainAgent(), GainAgent().init(KEY, env), env)


def test_unbatched_artefact_maps_action_into_bounds(tmp_path):
    trained = make_gain_agent(envs.Pendulum(max_torque=3))
    policy = export_and_load(trained, tmp_path, batched=False)
    np.testing.assert_allclose(policy.call(np.float32([0, 1, 2])), [3 * 0.5], rtol=1e-6)
    np.testing.assert_allclose(policy.call(np.float32([0, 1, -20])), [-3])


def test_artefact_takes_and_returns_task_structure(tmp_path):
    spaces = pytest.importorskip("gymnasium.spaces")
    from tests.envs.adapters.simulators import make_space_factory

    pair = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 1, ())])
    observation_space = spaces.Dict(image=spaces.Box(-1, 1, (1, 2)), pair=pair)
    factory = make_space_factory(observation_space, spaces.Dict(force=spaces.Box(0, 4, (1,))))
    policy = export_and_load(make_gain_agent(envs.make(factory)), tmp_path)
    obs = {"image": np.ones((2, 1, 2)), "pair": (np.array([1, 3]), np.array([0.0, 0.5]))}
    expected = 2 + 2 * np.array([[0.1 + 0.2], [0.1 + 0.4 + 0.25]])
    chex.assert_trees_all_close(policy.call(obs), {"force": expected}, rtol=1e-6)


def test_export_rejects_observation_normalizer(tmp_path):
    gymnasium = pytest.importorskip("gymnasium")
    env = envs.make(lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1")))
    with pytest.raises(ValueError, match="NormalizeObservation"):
        make_gain_agent(env).export(tmp_path / "policy")


def test_export_rejects_diverged_state_and_existing_file(tmp_path):
    trained, path = make_gain_agent(envs.Pendulum()), tmp_path / "policy"
    path.write_text("user data")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        trained.export(path)
    diverged = trained._replace(state=trained.state | {"gain": jnp.full(3, jnp.nan)})
    with pytest.raises(ValueError, match="has diverged"):
        diverged.export(path, overwrite=True)
    assert path.read_text() == "user data" and list(tmp_path.iterdir()) == [path]
    assert export_and_load(trained, tmp_path, overwrite=True).in_avals[0].shape[1] == 3
