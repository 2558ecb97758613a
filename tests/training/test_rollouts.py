import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs


def test_rollout_matches_manual_stepping():
    env, key = envs.PuddleWorld(goal_distance=1.2), jax.random.key(0)
    episode = jaxac.rollout(key, lambda key, obs: jnp.array([5.0, 0.5]), env, steps=10)
    position, terminated_flags = env.reset(key)[0], []
    for t in range(6):
        np.testing.assert_allclose(episode.obs[t], position, rtol=1e-6)
        position, _, reward, terminated = env.step(key, position, jnp.array([0.025, 0.0125]))
        np.testing.assert_allclose(
            [*episode.next_obs[t], episode.reward[t]], [*position, reward], 1e-4
        )
        terminated_flags.append(bool(terminated))
    assert episode.terminated[:6].tolist() == terminated_flags == [False] * 5 + [True]
    assert episode.valid[:6].all() and not any(rows[6:].any() for rows in episode)


def test_rollout_truncates_at_step_limit_and_uses_new_policy_keys():
    env, key = envs.PuddleWorld(goal_distance=1.2), jax.random.key(0)
    episode = jaxac.rollout(key, lambda key, obs: jax.random.normal(key, (2,)), env, steps=3)
    assert (
        episode.truncated.tolist() == [False, False, True] and len(np.unique(episode.action)) == 6
    )


def test_rollout_rejects_wrong_action_shape():
    env, key = envs.PuddleWorld(), jax.random.key(0)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        jaxac.rollout(key, lambda key, obs: 1.0, env)


def test_rollout_of_trained_agent_scales_actions_to_env_bounds():
    agent, env, key = agents.RAC(), envs.PuddleWorld(), jax.random.key(0)
    state = agent.init(key, env)
    trained = jaxac.Trained(agent, state._replace(theta=state.theta + 0.1), env)
    episode = jaxac.rollout(key, trained, env, steps=1)
    np.testing.assert_allclose(
        episode.next_obs[0] - episode.obs[0], trained.act(episode.obs[0]), 1e-4
    )


def test_rollout_of_act_equals_rollout_of_trained_agent():
    agent, env, key = agents.RAC(), envs.PuddleWorld(), jax.random.key(0)
    state = agent.init(key, env)
    trained = jaxac.Trained(agent, state._replace(theta=state.theta + 0.1), env)
    expected = jaxac.rollout(key, trained, env, steps=1)
    for policy in trained.act, lambda key, obs: trained.act(obs):
        actual = jaxac.rollout(key, policy, env, steps=1)
        np.testing.assert_allclose(actual.action, expected.action, rtol=1e-5)
    with pytest.raises(ValueError, match=r"modifies the result of Trained\.act"):
        jaxac.rollout(key, lambda key, obs: trained.act(obs) + 0.01, env)
