"""XQC's update against a literal transcription, and SAC's schedules."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxac import agents, envs, networks
from jaxac.agents.neural.records import Record
from jaxac.backend.layers import accelerator_forms
from tests import xqc
from tests.agents.neural.test_neural import MultiDimensionalEnv, make_records

KEY = jax.random.key(0)
SMALL_XQC = agents.XQC(hidden=(12, 5), actor_hidden=(6, 4), atom_count=11, optimizer=optax.sgd)
update_networks = jax.jit(agents.XQC.update_networks)


def convert_state(state):
    critics = list(map(networks.Weights, *state.critic.weights))
    return {
        "actor": xqc.convert_to_layers(state.actor.weights.params),
        "actor_statistics": xqc.split_statistics(state.actor.weights),
        "critics": [xqc.convert_to_layers(x.params) for x in critics],
        "critic_statistics": [xqc.split_statistics(x) for x in critics],
        "targets": [xqc.convert_to_layers(x) for x in state.target_critic.params],
        "log_temperature": state.log_temperature,
    }


@pytest.mark.slow
@pytest.mark.parametrize("is_accelerator", [False, True])
def test_update_matches_reference(float64, is_accelerator):
    rates = dict.fromkeys(["actor_lr", "critic_lr", "temperature_lr"], 0.4)
    agent = SMALL_XQC.replace(
        **rates, target_rate=0.3, temperature=0.2, reward_scale=0.05, lr_decay_updates=6
    )
    state, other = (agent.init(jax.random.key(seed), MultiDimensionalEnv()) for seed in (0, 1))
    state = state._replace(target_critic=other.target_critic, update_count=jnp.int32(2))
    obs, action, reward, next_obs, terminated, _ = make_records()
    normals = np.random.default_rng(1).normal(size=(2, 20, 2))
    with accelerator_forms(is_accelerator):
        records = Record(obs, action, reward, next_obs, terminated.astype(float))
        updated, _ = update_networks(agent, state, records, normals)
    expected = xqc.run_update(
        convert_state(state),
        (obs, action, 0.05 * reward, next_obs, terminated),
        normals,
        atoms=np.linspace(-5, 5, 11),
        discount=0.95,
        rate=0.4 - (0.4 - 0.04) * 2 / 6,
        target_rate=0.3,
        target_entropy=-0.5 * 2,
    )
    chex.assert_trees_all_close(convert_state(updated), expected, atol=1e-9)


def test_defaults_are_the_published_ones():
    agent = agents.XQC()
    env = envs.LinearQuadratic(actuators=6)
    state = jax.eval_shape(agent.init, KEY, env)
    assert [x.shape for x in state.critic.weights.params[1].matrices] == [
        (env.observation_space.size + 6, 512),
        *[(512, 512)] * 3,
        (512, 101),
    ]
    assert [x.shape[1] for x in state.actor.weights.params.matrices] == [256] * 4 + [12]
    for updates, rate in (0, 3e-4), (10**6, 1.65e-4), (2 * 10**6, 3e-5), (10**7, 3e-5):
        decayed = agent.decay_learning_rates(state._replace(update_count=jnp.int32(updates)))
        rates = decayed.actor_lr, decayed.critic_lr, decayed.temperature_lr
        assert rates == pytest.approx([rate] * 3, rel=1e-5)


@pytest.mark.slow
def test_actor_is_delayed_and_mean_action_uses_its_average():
    agent = agents.SAC(hidden=(), policy_delay=2, actor_average_rate=0.7, standardize=False)
    agent = agent.replace(optimizer=optax.sgd, actor_lr=0.5)
    state = agent.init(KEY, MultiDimensionalEnv())
    arguments = Record(*make_records()[:-1]), jnp.ones((2, 20, 2))
    ((average, _),) = state.actor.weights.params
    for update_count in range(1, 21):
        ((old, _),) = state.actor.weights.params
        state, metrics = update_networks(agent, state, *arguments)
        ((new, _),) = state.actor.weights.params
        is_due = update_count % 2 == 0
        assert np.array_equal(new, old) == np.isnan(metrics["actor_loss"]) == (not is_due)
        average += is_due * max(0.7, 15 / (15 + update_count / 2)) * (new - average)
    ((matrix, bias),), obs = state.average_actor.params, np.float32([0.1, 0.2, 0.3])
    np.testing.assert_allclose(matrix, average, atol=1e-5)
    expected = np.tanh(obs @ matrix + bias)[:2]
    np.testing.assert_allclose(agent.mean_action(state, obs), expected, atol=1e-6)
