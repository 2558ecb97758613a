"""Agents that fit between steps."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Transition, agents, envs
from jaxac.training import drivers
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup
from tests.probes import Counter, Recorder
from tests.training.helpers import run_driver
from tests.windows import get_episode_lengths

KEY, FIT_CALLS = jax.random.key(0), []
CART_POLE = envs.CartPole(random_start=True, max_steps=30)


class EpisodicAgent(Recorder):
    """Counts its fits in its state, and each execution of `fit` in FIT_CALLS."""

    def init(self, key, env):
        return jnp.int32(0), jnp.bool_(False)

    def explore(self, key, state, obs):
        return jax.random.normal(key, (1,))

    def mean_action(self, state, obs):
        return jnp.zeros(1)

    def learn(self, key, state, step):
        return (state[0], step.terminated | step.truncated), {}

    def fit_due(self, state):
        return state[1]

    def fit(self, key, state):
        jax.debug.callback(lambda: FIT_CALLS.append(1))
        return state[0] + 1, jnp.bool_(False)


def train_vectorized(agent, env, episodes, keys):
    """`vmap(train)`, as an accelerator runs it."""
    setup, budget = Setup(agent=agent, env=env), make_budget(env.max_steps, episodes=episodes)
    return jax.vmap(functools.partial(run_driver, drivers.run_in_scans, setup, budget))(keys).run


def count_fit_calls(function):
    FIT_CALLS.clear()
    result = jax.block_until_ready(function())
    jax.effects_barrier()
    return result, len(FIT_CALLS)


@pytest.mark.slow
def test_vectorized_runs_execute_one_fit_per_episode():
    run, fit_count = count_fit_calls(
        lambda: train_vectorized(EpisodicAgent(), CART_POLE, 40, jax.random.split(KEY, 5))
    )
    assert len(set(run.step_count.tolist())) > 1 and run.step_count.min() > 400
    assert run.agent_state[0].tolist() == [40] * 5 and fit_count == 40


class LoggingCartPole(envs.CartPole):
    def reset(self, key):
        jax.debug.callback(lambda: FIT_CALLS.append("reset"))
        return super().reset(key)


@pytest.mark.slow
def test_vectorized_runs_evaluate_together_between_fits():
    setup = Setup(agent=EpisodicAgent(), env=CART_POLE, eval_env=LoggingCartPole(max_steps=2))
    budget = make_budget(30, steps=600, eval_every=300, eval_episodes=1)
    run_batch = jax.vmap(functools.partial(run_driver, drivers.run_in_scans, setup, budget))
    run, _ = count_fit_calls(lambda: run_batch(jax.random.split(KEY, 5)).run)
    assert len(set(run.episode_count.tolist())) > 1 and FIT_CALLS.count("reset") == 2


@pytest.mark.slow
def test_vectorized_sweep_executes_one_fit_per_episode():
    run_sweep = functools.partial(jaxac.sweep, EpisodicAgent(), CART_POLE, progress=False)
    with jax.default_device(jax.devices()[0]):
        _, fit_count = count_fit_calls(lambda: run_sweep(seeds=4, width=4, episodes=100))
    assert 100 <= fit_count <= 110  # Slots pause in different episodes, so a few fits are separate.


def test_step_budget_fits_after_each_complete_episode():
    (count, is_due), _ = jaxac.train(KEY, EpisodicAgent(), Counter(), steps=20, eval_every=1)
    assert count == (np.cumsum(get_episode_lengths(0)) <= 20).sum() > 5 and not is_due


def test_update_fits_when_due():
    agent, obs, counts = EpisodicAgent(), jnp.zeros(2), []
    state = agent.init(KEY, Counter())
    for is_truncated in False, True, False:
        state, _ = agent.update(KEY, state, Transition(obs, obs[:1], 0.0, obs, False, is_truncated))
        counts.append(state[0])
    assert counts == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.DENFAC, agents.TD3])
def test_vectorized_loop_never_copies_buffers(family):
    agent = family(hidden=(4,), buffer_size=7776)
    jitted = jax.jit(functools.partial(train_vectorized, agent, CART_POLE, 3))
    text = jitted.lower(jax.random.split(KEY, 5)).compile().as_text()
    operations = set(re.findall(r"= f32\[5,7777,\d+\]\S* ([\w-]+)\(", text))
    assert operations and not operations & {"select", "copy"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        agents.DENFAC(hidden=(4,), iterations=2, warmup_steps=20, batch_size=None, buffer_size=40),
        agents.TD3(hidden=(4,), warmup_steps=20, batch_size=8, buffer_size=40),
    ],
    ids=["DENFAC", "TD3"],
)
def test_masked_slots_match_sequential_runs(float64, agent):
    options = {"seeds": 5, "episodes": 8, "eval_every": 4, "eval_episodes": 2, "progress": False}
    sequential, vectorized = (
        jaxac.sweep(agent, envs.CartPole(), width=w, **options) for w in (1, 3)
    )
    assert len(np.unique(sequential["total_steps"])) > 2 and (sequential["total_steps"] > 80).all()
    for name in sequential.data_vars:
        np.testing.assert_allclose(vectorized[name], sequential[name])
