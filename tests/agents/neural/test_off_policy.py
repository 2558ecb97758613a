"""The off-policy components against literal transcriptions, and in every agent that takes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxac
from jaxac import Transition, agents, envs
from jaxac.agents.neural.records import Record
from tests import xqc
from tests.agents.test_every_agent import Probe
from tests.marks import mark_slow

KEY, PENDULUM = jax.random.key(0), envs.Pendulum()
FAMILIES = agents.TD3, agents.SAC, agents.DENFAC
COMPONENTS = {
    "atom_count": 51,
    "normalization": "joint_batch",
    "unit_weights": True,
    "reward_normalization": "bounded_return_std",
    "n_step": 3,
    "recency_exponent": 2,
    "max_noise_repeat": 8,
    "random_steps": 600,
    "sparse_random_steps": 800,
    "discount": None,
}
TINY_OPTIONS = {"hidden": (), "actor_hidden": (), "warmup_steps": 10**6, "buffer_size": 16}
STEP_COUNT = 24


def make_transitions(seed):
    """Episodes of random lengths, whose observations are distinct."""
    rng, steps, obs = np.random.default_rng(seed), [], np.zeros(3, np.float32)
    for _ in range(STEP_COUNT):
        next_obs, start = rng.normal(size=(2, 3)).astype(np.float32)
        terminated, truncated = (ending := rng.integers(8)) == 0, ending == 1
        reward = np.float32(rng.normal(1, 3))
        steps.append(Transition(obs, np.zeros(1), reward, next_obs, terminated, truncated))
        obs = start if terminated or truncated else next_obs
    return steps


@jax.jit
def store_transitions(agent, steps):
    def store_step(state, step):
        record = Record.from_transition(step)
        state = agent.count_record(state, record, step.truncated)
        return state._replace(buffer=state.buffer.add(record)), None

    return jax.lax.scan(store_step, agent.init(KEY, PENDULUM), steps)[0]


def make_state(agent, steps):
    return store_transitions(agent, jax.tree.map(lambda *x: np.stack(x), *steps))


@pytest.mark.parametrize("n_step", [mark_slow(1), 4])
@given(seed=st.integers(0, 2**32), discount=st.sampled_from([0, 1]) | st.floats(0.01, 1))
def test_n_step_targets_match_reference_in_a_wrapped_buffer(n_step, seed, discount):
    agent, steps = (
        agents.DDPG(**TINY_OPTIONS, n_step=n_step, discount=discount),
        make_transitions(seed),
    )
    read_records = jax.jit(agents.DDPG.read_records)
    records = jax.device_get(read_records(agent, make_state(agent, steps), np.arange(16)))
    targets = records.reward + discount * (1 - records.terminated) * records.next_obs.sum(-1)
    expected = [
        xqc.compute_n_step_target(steps, STEP_COUNT - 1 - age, n_step, discount, np.sum)
        for age in range(16)
    ]
    np.testing.assert_allclose(targets, expected, atol=1e-5)
    np.testing.assert_array_equal(records.obs, [step.obs for step in steps[:-17:-1]])


@pytest.mark.parametrize(
    "name, bound", [mark_slow("return_std", np.inf), ("bounded_return_std", 3)]
)
@given(seed=st.integers(0, 2**32), discount=st.just(1) | st.floats(0, 0.99))
def test_reward_scale_matches_reference(name, bound, seed, discount):
    agent = agents.DDPG(**TINY_OPTIONS, reward_normalization=name, max_value=3, discount=discount)
    steps = make_transitions(seed)
    state = jax.jit(agents.DDPG.update_reward_scale)(agent, make_state(agent, steps))
    sums, limits = xqc.list_discounted_sums(steps, discount)
    expected = 1 / max(sums.std(), np.abs([*sums, *limits]).max() / bound)
    assert float(agent.get_reward_scale(state)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("max_steps, discount", [(20, 0.95), (200, 0.975), (5000, 0.995)])
def test_discount_follows_max_steps(max_steps, discount):
    agent = agents.DDPG(**TINY_OPTIONS, discount=None)
    state = jax.jit(agents.DDPG.init)(agent, KEY, envs.Pendulum(max_steps=max_steps))
    assert float(agent.get_discount(state)) == pytest.approx(discount)


def list_hold_durations(agent, episode_length, step_count=20_000, get_reward=lambda *_: 0.0):
    """Returns the lengths of the runs of equal actions, and the index after each run."""

    def take_step(state, index):
        act_key, learn_key = jax.random.split(jax.random.fold_in(KEY, index))
        action, obs = agent.act(act_key, state, jnp.ones(3)), jnp.ones(3)
        truncated = (index + 1) % episode_length == 0
        step = Transition(obs, action, get_reward(index, action[0]), obs, False, truncated)
        return agent.update(learn_key, state, step)[0], action[0]

    actions = jax.lax.scan(take_step, agent.init(KEY, PENDULUM), jnp.arange(step_count))[1]
    ends = np.flatnonzero(np.diff(actions)) + 1
    return np.diff(ends), ends


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.TD3, agents.DENFAC])
@pytest.mark.parametrize("random_steps, exponent", [(0, 1.5), (10**6, 1)])
def test_hold_durations_follow_a_power_law(family, random_steps, exponent):
    options = {"max_noise_repeat": 6, "noise_repeat_exponent": 1.5, "random_steps": random_steps}
    durations, _ = list_hold_durations(family(**TINY_OPTIONS, **options), episode_length=10**6)
    weights = np.arange(1.0, 7) ** -exponent
    counts = np.bincount(durations)[1:]
    assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 0.001


@pytest.mark.slow
def test_hold_ends_with_its_episode():
    agent = agents.SAC(**TINY_OPTIONS, max_noise_repeat=50, noise_repeat_exponent=0)
    _, ends = list_hold_durations(agent, episode_length=7, step_count=700)
    assert set(range(7, 700, 7)) <= set(ends) and len(ends) < 150


@pytest.mark.slow
@pytest.mark.parametrize(
    "get_reward, is_sparse",
    [
        pytest.param(lambda index, action: -1.0, True, id="constant"),
        pytest.param(lambda index, action: -(action**2), True, id="action cost"),
        pytest.param(lambda index, action: index % 2 - 0.5, False, id="dense"),
    ],
)
def test_random_actions_are_held_only_if_the_reward_is_sparse(get_reward, is_sparse):
    options = {"max_noise_repeat": 6, "random_steps": 2000, "sparse_random_steps": 4000}
    agent = agents.DDPG(**TINY_OPTIONS, **options, noise_repeat_exponent=0)
    durations, ends = list_hold_durations(agent, 10**6, 6000, get_reward)
    means = [durations[(ends[1:] - 1) // 1000 == index].mean() for index in (1, 3, 5)]
    # The mean of k ≤ 6 is 6 / 2.45 with an exponent of 1, and 3.5 with an exponent of 0.
    expected = [6 / 2.45, 6 / 2.45, 3.5] if is_sparse else [1.01, 3.5, 3.5]
    np.testing.assert_allclose(means, expected, rtol=0.12)


def test_act_holds_noise_only_where_the_episode_continues():
    agent = agents.DDPG(**TINY_OPTIONS, max_noise_repeat=2, noise_repeat_exponent=0)
    step, keys = make_transitions(0)[0], jax.random.split(KEY, 5)

    @jax.jit
    def draw_actions(obs):
        state = agent.advance_noise(KEY, agent.init(KEY, PENDULUM), step)
        return jax.vmap(agent.act, (0, None, None))(keys, state, obs)

    assert [len(np.unique(draw_actions(x))) for x in (step.next_obs, step.obs)] == [1, 5]


@pytest.mark.parametrize("exponent", [mark_slow(1), 2])
def test_ages_follow_the_recency_exponent(exponent):
    agent = agents.DDPG(**TINY_OPTIONS | {"buffer_size": 1000}, recency_exponent=exponent)

    @jax.jit
    def draw_ages():
        state, zeros = agent.init(KEY, PENDULUM), jnp.zeros((1000, 3))
        ages = jnp.arange(1000.0)[::-1]
        buffer = state.buffer.replace_records(Record(zeros, zeros[:, :1], ages, zeros, 0 * ages))
        return agent.pick_records(
            state._replace(buffer=buffer), jax.random.bits(KEY, (2000,))
        ).reward

    expected = stats.powerlaw(1 / exponent, scale=1000)
    fractions = [(draw_ages() < age).mean() for age in (10, 250, 900, 1000)]
    np.testing.assert_allclose(fractions, expected.cdf([10, 250, 900, 1000]), atol=0.03)


@pytest.mark.slow
def test_learning_starts_while_actions_are_still_random():
    agent = agents.DDPG(hidden=(4,), warmup_steps=50, random_steps=400).replace(std=1e-6)
    state, metrics = jaxac.train(KEY, agent, PENDULUM, steps=500, window_size=50)
    assert np.isfinite(metrics["critic_loss"]).all()
    actions = state.buffer.latest(500)[0].action[::-1, 0]
    assert stats.kstest(actions[:400], stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert np.median(abs(np.diff(actions[400:]))) < 0.1


def make_small_agent(family, **options):
    sizes = {"hidden": (32, 32), "actor_hidden": (16,), "batch_size": 32, "warmup_steps": 200}
    return family(**sizes | {"buffer_size": 5000} | options)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", COMPONENTS)
def test_each_component_alone_preserves_state_types(family, name):
    agent, obs = make_small_agent(family, **{name: COMPONENTS[name]}), jnp.zeros(3)
    state = jax.eval_shape(agent.init, KEY, PENDULUM)
    step = Transition(obs, jnp.zeros(1), 1.0, obs, False, True)
    updated, _ = jax.eval_shape(agent.update, KEY, state, step)
    assert jax.tree.flatten(updated) == jax.tree.flatten(state)


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.TD3, agents.DENFAC])
def test_all_components_together_learn_known_values_and_actions(family):
    options = {"discount": 0.9, "actor_lr": 2e-3, "critic_lr": 2e-3}
    if family is agents.DENFAC:
        options |= {"fit_every": 100}
    agent = make_small_agent(family, **COMPONENTS | options)
    env = Probe(absorb_after=4, time_weight=1)
    state, _ = jaxac.train(KEY, agent, env, steps=4000)
    values = agent.value(state, jnp.array([[0], [0.5], [1], [1.5]]))
    np.testing.assert_allclose(values, [3.439, 2.71, 1.9, 1], atol=0.04)

    state, _ = jaxac.train(KEY, agent, Probe(), steps=4000)  # Its time limit is 5 steps.
    assert float(agent.value(state, jnp.array([0.5]))) == pytest.approx(10, rel=0.03)

    env = Probe(error_weight=1, absorb_after=1)
    state, _ = jaxac.train(KEY, agent, env, steps=4000)
    action = env.action_space.from_unit(agent.mean_action(state, jnp.array([0.5])))
    np.testing.assert_array_less(abs(action - np.array([8, 0])), [1, 0.05])


@pytest.mark.slow
def test_whole_buffer_fit_and_offline_training_use_n_step_returns():
    """With no bootstrap within `n_step` of the end, one iteration finds the first step's value."""
    options = {"iterations": 1, "critic_steps": 400, "actor_lr": 0, "discount": 0.9, "n_step": 4}
    options |= {"batch_size": None, "buffer_size": 64, "warmup_steps": 40, "fit_every": 40}
    agent, env = make_small_agent(agents.DENFAC, **options), Probe(absorb_after=4, time_weight=1)
    state, _ = jaxac.train(KEY, agent, env, steps=41)
    assert float(agent.value(state, jnp.zeros(1))) == pytest.approx(3.439, abs=0.2)

    records = jax.tree.map(lambda x: x[::-1], state.buffer.latest(40)[0])
    action = env.action_space.from_unit(records.action)
    transitions = Transition(records.obs, action, *records[2:5], False)
    state, _ = jaxac.train_offline(KEY, agent, env, transitions, update_count=400)
    assert float(agent.value(state, jnp.zeros(1))) == pytest.approx(3.439, abs=0.2)
