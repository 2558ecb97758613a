import functools
import json
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import Trained, agents, envs, networks
from tests.marks import mark_slow_except

KEY, ENV, OBS = jax.random.key(0), envs.Pendulum(max_torque=3), [0.6, 0.8, -2.0]


@pytest.mark.parametrize("name", mark_slow_except(agents.__all__, "RLSEGAC", "SAC", "NFACPlus"))
def test_agent_and_state_round_trip(tmp_path, name):
    agent, env = getattr(agents, name)(discount=0.5), envs.PuddleWorld()
    state = jax.tree.map(lambda x: x + jnp.ones_like(x), agent.init(KEY, env))
    Trained(agent, state, env).save(tmp_path / "agent")
    loaded = Trained.load(tmp_path / "agent")
    if getattr(state, "buffer", None) is not None:
        assert loaded.state.buffer.size == 0
        state = state._replace(buffer=loaded.state.buffer)
    assert loaded.agent == agent
    chex.assert_trees_all_equal(loaded.state, state, strict=True)


@pytest.mark.slow
def test_sweep_cell_acts_identically_in_another_process(tmp_path):
    agent = agents.DDPG(warmup_steps=10, batch_size=4)
    grid = {"hidden": [(3,), (6, 2)], "actor_lr": [0.001, 0.02]}
    jaxac.sweep(agent, ENV, grid, seeds=2, steps=50, keep_states=True, out=tmp_path)
    run = jaxac.load(tmp_path).sel(hidden="(3,)", actor_lr=0.02, seed=1)
    Trained.from_sweep(run).save(tmp_path / "agent.npz")

    agent = agent.replace(hidden=(3,), actor_lr=0.02)
    state, _ = jaxac.train(jax.random.key(1), agent, ENV, steps=50)
    script = f"import jaxac; print(jaxac.Trained.load('agent.npz').act({OBS}).tolist())"
    action = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    np.testing.assert_allclose(action, 3 * agent.mean_action(state, OBS), rtol=1e-3)


def test_custom_components_load_from_template(tmp_path):
    linear = networks.Custom(init=lambda key, x: jnp.ones((1, len(x))), apply=jnp.matmul)
    template = agents.TD3(actor_network=linear, optimizer=functools.partial(optax.adam, b1=0))
    agent = template.replace(actor_lr=0.25)
    Trained(agent, agent.init(KEY, ENV), ENV).save(tmp_path / "agent")
    with pytest.raises(ValueError, match="pass like="):
        Trained.load(tmp_path / "agent")
    loaded = Trained.load(tmp_path / "agent", like=template)
    assert loaded.agent == agent
    np.testing.assert_allclose(loaded.act(OBS), [3 * np.tanh(sum(OBS))], rtol=1e-5)


def test_usage_errors_name_the_cause(tmp_path):
    agent, env, path = agents.SEGAC(), envs.PuddleWorld(max_steps=60), tmp_path / "notes"
    path.write_text("user data")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Trained(agent, agent.init(KEY, env), env).save(path)
    assert path.read_text() == "user data"
    with pytest.raises(ValueError, match="not a saved agent"):
        Trained.load(path)
    for keep_states, message in (False, "keep_states=True"), (True, r"sel\(seed=...\)"):
        with pytest.raises(ValueError, match=message):
            Trained.from_sweep(
                jaxac.sweep(agent, env, seeds=2, episodes=5, keep_states=keep_states)
            )
