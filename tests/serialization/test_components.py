"""Saved activations, schedules and custom networks. jaxac 0.4.0 wrote the files in `components`."""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from jaxac import Trained, agents, envs, features, networks

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1" / "components"
OBS = np.array([0.3, 0.6])


def make_scheduled_agent():
    schedule = optax.linear_schedule(0.02, 0.0, 100)
    return agents.SEGAC(actor_lr=schedule, features=features.RBF(per_dimension=2))


def make_linen_network():
    nn = pytest.importorskip("flax.linen")

    class Actor(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            x = nn.BatchNorm(use_running_average=not train)(x)
            return nn.Dense(2)(nn.Dropout(0.1, deterministic=not train)(x))

    model = Actor()
    return networks.Custom(init=model.init, apply=model.apply)


def test_jax_activation_loads_without_template(tmp_path):
    agent, env = agents.CACLA(activation=jax.nn.gelu, hidden=(), actor_hidden=()), envs.Pendulum()
    Trained(agent, agent.init(jax.random.key(0), env), env).save(tmp_path / "agent.npz")
    assert Trained.load(tmp_path / "agent.npz").agent == agent


def test_schedule_stored_as_factor_on_unit_rate_loads_as_rate():
    like = make_scheduled_agent()
    agent, state, _ = Trained.load(DATA_DIRECTORY / "schedule.npz", like=like)
    assert agent.actor_lr is like.actor_lr and agent.actor_schedule is None
    assert float(agent.get_learning_rate(state, "actor")) == pytest.approx(0.02 * (1 - 25 / 100))


@pytest.mark.slow
def test_network_stored_with_optimizer_state_for_its_statistics_loads():
    like = agents.CACLAPlus(actor_network=make_linen_network(), hidden=(2,))
    trained = Trained.load(DATA_DIRECTORY / "linen.npz", like=like)
    np.testing.assert_allclose(trained.act(OBS), [0.00442717, 0.00460207], rtol=1e-4)


@pytest.mark.slow
def test_linear_agent_stored_with_weights_for_its_statistics_loads():
    """Its ξ has 4 value weights, 8 for the statistics, 18 for the parameters and 2 of padding."""
    path = DATA_DIRECTORY / "linear-linen.npz"
    trained, stored = (
        Trained.load(path, like=agents.RLSEGAC(actor_network=make_linen_network())),
        np.load(path),
    )
    np.testing.assert_allclose(trained.act(OBS), [0.00250767, -0.00987937], rtol=1e-4)
    kept = np.r_[:4, 12:30]
    np.testing.assert_array_equal(trained.state.xi.ravel()[:22], stored["state.xi"].ravel()[kept])
    np.testing.assert_array_equal(
        trained.state.memory[:22, :22], stored["state.memory"][np.ix_(kept, kept)]
    )
