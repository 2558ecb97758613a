"""Compares the Gymnasium adapter with stepping Gymnasium directly."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs, features
from jaxac.sweeps.execution.batch import Batch
from jaxac.training.state import Keys
from tests.envs.adapters.helpers import (
    KEY,
    assert_cli_rejects,
    assert_cli_sweep_succeeds,
    record_transitions,
)


class ClockEnv(gymnasium.Env):
    """Observes its random start and its step count. It ends at step 2 if start < 2."""

    observation_space = gymnasium.spaces.Box(-np.finfo("f").max, np.finfo("f").max, (2, 1))
    action_space = gymnasium.spaces.Box(2, 10, (1, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.array([[3 * self.np_random.random()], [0]], "f")
        return self.obs, {}

    def step(self, action):
        assert action in self.action_space
        self.obs[1] += 1
        start, clock = self.obs.ravel()
        return self.obs, action.item(), clock == 2 and start < 1, clock == 2 and 1 <= start < 2, {}


gymnasium.register("Clock-v0", ClockEnv, max_episode_steps=3)


def test_termination_truncation_and_time_limit_with_interleaved_evaluation():
    env = envs.make("gymnasium:Clock-v0")
    transitions, metrics = record_transitions(env, 200, eval_every=50, eval_episodes=40)
    (start, clock), ended = transitions.next_obs.T, transitions.terminated | transitions.truncated
    np.testing.assert_array_equal(transitions.next_obs, transitions.obs + np.array([0, 1]))
    np.testing.assert_array_equal(transitions.terminated, (clock == 2) & (start < 1))
    np.testing.assert_array_equal(ended, (clock == 3) | (clock == 2) & (start < 2))
    np.testing.assert_array_equal(transitions.obs[1:, 1] == 0, ended[:-1])
    np.testing.assert_allclose(
        transitions.reward, 6 + 4 * transitions.action[:, 0].clip(-1, 1), rtol=1e-6
    )
    assert len(set(start[ended])) == ended.sum() and env.observation_space.unbounded
    assert 2.1 < metrics["eval_length"][0] < 2.6 and len(set(metrics["eval_return"].tolist())) == 1


@pytest.mark.slow
def test_transitions_match_gymnasium():
    transitions, _ = record_transitions(
        envs.make("gymnasium:HalfCheetah-v5", max_steps=5, ctrl_cost_weight=1), 6
    )
    reference_env = gymnasium.make("HalfCheetah-v5", max_episode_steps=5, ctrl_cost_weight=1)
    bits = jax.random.bits(jax.random.fold_in(Keys.from_key(KEY).reset, 0))
    reference_env.reset(seed=int(bits) % 2**31)
    for t in range(5):
        expected = reference_env.step(transitions.action[t].clip(-1, 1))[:4]
        actual = (
            transitions.next_obs[t],
            transitions.reward[t],
            transitions.terminated[t],
            transitions.truncated[t],
        )
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-5)
    assert envs.make("gymnasium:HalfCheetah-v5").max_steps == 1000


def test_adapter_rejects_gradients_batching_and_stale_state():
    env, action = envs.make("gymnasium:Pendulum-v1"), jnp.ones(1)
    state, _ = env.reset(KEY)
    with pytest.raises(TypeError, match="no gradients"):
        jax.grad(lambda action: env.step(KEY, state, action)[2])(action)
    with pytest.raises(TypeError, match="vmap applies to train and evaluate"):
        jax.vmap(env.reset)(jax.random.split(KEY))
    env.step(KEY, state, action)
    with pytest.raises(RuntimeError, match="latest state"):
        env.step(KEY, state, action)


@pytest.mark.slow
def test_sweep_resumes_interrupted_run_and_matches_train(tmp_path, monkeypatch):
    env, advance_runs = envs.make("gymnasium:Pendulum-v1"), Batch.advance_runs
    agent = agents.SEGAC(features=features.RBF(per_dimension=3), discount=0.9)
    options = {"seeds": 2, "steps": 600, "out": tmp_path, "checkpoint_seconds": 1e-3, "workers": 1}

    def advance_or_interrupt(batch, step_limit):
        if batch.run_indices[0] == 1 and batch._step_counts[0]:
            raise KeyboardInterrupt
        return advance_runs(batch, min(step_limit, 100))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Batch, "advance_runs", advance_or_interrupt)
        jaxac.sweep(agent, env, **options)
    with pytest.warns(UserWarning):
        assert jaxac.load(tmp_path)["finished"].values.tolist() == [True, False]
    results = jaxac.sweep(agent, env, **options)
    keys = jax.vmap(jax.random.key)(jnp.arange(2))
    _, metrics = jax.vmap(lambda key: jaxac.train(key, agent, env, steps=600))(keys)
    np.testing.assert_allclose(results["episode_return"], metrics["episode_return"], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "td3 gymnasium:HalfCheetah-v5 warmup_steps=20 max_steps=20",
        "segac gymnasium:HalfCheetah-v5 features=random-fourier max_steps=20",
    ],
)
def test_cli_sweeps_gymnasium_env(arguments):
    assert_cli_sweep_succeeds(arguments)


@pytest.mark.parametrize(
    "name, message",
    [
        ("gymnasium:CartPole-v1", "Discrete action space"),
        ("gymnasium:HalfCheeta-v5", "Did you mean: `HalfCheetah`"),
    ],
)
def test_cli_rejects_unsupported_gymnasium_task(name, message):
    assert_cli_rejects(name, message)
