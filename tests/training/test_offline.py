import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import Box, Transition, agents, envs
from jaxac.agents.neural.offline import start_offline, update_offline
from jaxac.training import offline
from tests.marks import mark_slow_except

KEY, ROW_COUNT = jax.random.key(0), 400
SMALL = {"hidden": (16, 16), "activation": "tanh", "batch_size": 32, "buffer_size": 50}


class TwoStepEnv(jaxac.Env):
    """The first step costs (a - 7)², and the second, which is terminal, pays 3 for any action."""

    max_steps: int = 2
    observation_space, action_space = Box(0, 2), Box(2, 10)

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, t, action):
        return t + 1, t + 1, jnp.where(t[0] == 0, -((action[0] - 7) ** 2), 3), t[0] == 1


def make_transitions(low=2, high=10):
    """All the first steps precede the second steps, so `SMALL`'s buffer keeps none of them."""
    t = np.repeat([0.0, 1.0], ROW_COUNT // 2)
    action = np.random.default_rng(0).uniform(low, high, ROW_COUNT)
    return Transition(t, action, np.where(t == 0, -((action - 7) ** 2), 3), t + 1, t == 1, False)


ENV, DATA = TwoStepEnv(), make_transitions()
BUDGET = {"update_count": 2500, "eval_every": 1000, "eval_episodes": 1}


def train_small(family, transitions=DATA, key=KEY, log_prob=None, **options):
    agent = family(discount=0.5, **SMALL | options)
    return agent, *jaxac.train_offline(key, agent, ENV, transitions, log_prob=log_prob, **BUDGET)


def get_action(agent, state):
    return ENV.action_space.from_unit(agent.mean_action(state, [0.0])).item()


@pytest.mark.parametrize(
    "family", mark_slow_except([agents.DDPG, agents.SAC, agents.FAC], agents.DDPG)
)
def test_learns_known_optimum_from_rows_that_exceed_buffer(family):
    options = {"temperature": 1e-3} if family is agents.SAC else {}
    agent, state, metrics = train_small(family, **options)
    assert get_action(agent, state) == pytest.approx(7, abs=0.5)
    values = [agent.value(state, [t]) for t in (0.0, 1.0)]
    np.testing.assert_allclose(values, [0.5 * 3, 3], atol=0.5)
    assert metrics["critic_loss"].shape == (3,) and not metrics["diverged"]
    assert metrics["eval_return"][-1] == pytest.approx(3 - (get_action(agent, state) - 7) ** 2)
    assert (metrics["eval_length"] == 2).all() and metrics["saturated_fraction"][-1] < 1
    assert optax.tree.get(state.critic.optimizer_state, "count") == 2500

    assert state.steps == ROW_COUNT and state.buffer.size == 50
    np.testing.assert_allclose(
        state.buffer.latest(50)[0].action[::-1, 0], (DATA.action[-50:] - 6) / 4, atol=1e-6
    )
    np.testing.assert_allclose([*state.scaler], [[0.5], [0.25]], rtol=1e-5)


@pytest.mark.slow
def test_vmap_matches_separate_calls_and_flags_traced_nan():
    def train_with(key, actor_lr, reward):
        return train_small(agents.DDPG, DATA._replace(reward=reward), key, actor_lr=actor_lr)[2]

    keys, rates = jax.random.split(KEY, 3), jnp.array([1e-3, 1e-4, 1e-3])
    rewards = jnp.tile(DATA.reward, (3, 1)).at[2, 5].set(jnp.nan)
    metrics = jax.jit(jax.vmap(train_with))(keys, rates, rewards)
    assert metrics["diverged"].tolist() == [False, False, True]
    for index in 0, 1:
        expected = train_with(keys[index], float(rates[index]), DATA.reward)
        np.testing.assert_allclose(metrics["q_value"][index], expected["q_value"], atol=0.02)
    assert abs(metrics["actor_loss"][0, 0] - metrics["actor_loss"][1, 0]) > 0.01


def test_divergence_is_flagged():
    assert train_small(agents.DDPG, critic_lr=3e38)[2]["diverged"]


@pytest.mark.slow
def test_cloning_keeps_action_within_narrow_data():
    narrow = make_transitions(3, 4)
    cloned, free = (train_small(agents.DDPG, narrow, cloning_weight=x) for x in (100.0, 0.0))
    assert get_action(*cloned[:2]) == pytest.approx(3.5, abs=0.25) and get_action(*free[:2]) > 5
    assert cloned[2]["cloning_loss"][-1] < free[2]["cloning_loss"][-1]


@pytest.mark.slow
def test_behaviour_density_weights_critic_loss():
    """FAC's weight is 1/π_b. A density of 1/8 on [2, 10] is 1/2 on [-1, 1], as is the default."""
    train_frozen = functools.partial(train_small, agents.FAC, critic_lr=0.0, actor_lr=0.0)
    losses = [train_frozen(log_prob=x)[2]["critic_loss"] for x in (None, -np.log(8), -np.log(24))]
    np.testing.assert_allclose(losses, np.outer([1, 1, 3], losses[0]), rtol=1e-5)


@pytest.mark.slow
def test_state_saves_and_continues_offline_and_online(tmp_path):
    agent, state, metrics = train_small(agents.DDPG, warmup_steps=100)
    jaxac.Trained(agent, state, ENV).save(tmp_path / "agent.npz")
    loaded = jaxac.Trained.load(tmp_path / "agent.npz")
    assert loaded.act([0.0]).item() == pytest.approx(get_action(agent, state))
    assert jaxac.evaluate(KEY, agent, state, ENV, episodes=1)[0] == pytest.approx(
        metrics["eval_return"][-1]
    )

    continued, later = jaxac.train_offline(
        KEY, agent, ENV, DATA, update_count=7, state=loaded.state
    )
    assert (
        continued.update_count == 2507 and later["critic_loss"][0] < metrics["critic_loss"][0] / 5
    )
    tuned, online = jaxac.train(KEY, agent, ENV, steps=10, state=state)
    assert tuned.update_count == 2510 and online["episode_return"].mean() > 0


@pytest.mark.slow
@pytest.mark.parametrize("is_new", [True, False])
def test_fitted_iterations_lengthen_and_freeze_targets(is_new):
    agent = agents.DENFAC(hidden=(2,), batch_size=2, buffer_size=1, reset_critic=True)
    state = agent.init(KEY, ENV)
    dataset = state.buffer.add(state.buffer.example._replace(reward=jnp.ones(())))

    def take_update(old, key):
        new, _ = update_offline(agent, key, old, dataset)
        biases = (x.iteration.critic.params[-1][1][0] for x in (old, new))
        count = optax.tree.get(new.agent_state.critic.optimizer_state, "count")
        return new, (jnp.not_equal(*biases), count)

    first = start_offline(agent, state, is_new=is_new)
    has_changed, counts = jax.lax.scan(take_update, first, jax.random.split(KEY, 3000))[1]
    starts = [0]
    while starts[-1] < 3000:
        starts.append(starts[-1] + max(10 if is_new else 100, starts[-1] // 100))
    assert np.flatnonzero(has_changed).tolist() == starts[1:-1]
    assert np.flatnonzero(counts == 1).tolist() == starts[:-1]


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.TD3, agents.PublishedDENFAC])
def test_accelerator_loop_matches_cpu_loop(family, monkeypatch):
    agent = family(hidden=(4,), buffer_size=8, optimizer=optax.sgd, actor_lr=0.01, critic_lr=0.01)
    train = functools.partial(jaxac.train_offline, KEY, agent, ENV, DATA, update_count=35)
    expected, unjitted = train(), offline._train.__wrapped__
    monkeypatch.setattr(offline, "dispatch", lambda *args, accelerator, **_: accelerator(*args))
    monkeypatch.setattr(offline, "_train", jax.jit(lambda *args: unjitted(*args), static_argnums=4))
    chex.assert_trees_all_close(train(), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_default_denfac_learns_pendulum_from_random_actions():
    env, keys = envs.Pendulum(), jax.random.split(KEY, 100)

    def act_randomly(key, obs):
        return jax.random.uniform(key, (1,), minval=-1)

    transitions = jax.vmap(lambda key: jaxac.rollout(key, act_randomly, env))(keys).to_transitions(
        env
    )
    options = {"update_count": 5000, "eval_every": 5000, "eval_episodes": 50}
    assert (
        jaxac.train_offline(KEY, agents.DENFAC(), env, transitions, **options)[1]["eval_return"]
        > -250
    )
