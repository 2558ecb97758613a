import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Transition, agents, envs, policies
from jaxac.training.loop import BLOCK_SIZE
from jaxac.training.state import Keys
from tests import zhang2016
from tests.marks import mark_slow_except
from tests.probes import Constant

FAMILIES = [agents.SEGAC, agents.STAC, agents.RLSEGAC, agents.RLSTAC]
# Modified, so that episodes both terminate and truncate within a few hundred steps.
CAR = functools.partial(zhang2016.step_mountain_car, force=0.03)
PUDDLE = functools.partial(zhang2016.step_puddle_world, goal=1.33)
TASKS = {
    "car": (
        envs.MountainCar(force=0.03, max_steps=40),
        (CAR, (-0.5, 0), (-1.5, -0.07), (0.5, 0.07), 1, 40),
    ),
    "puddle": (
        envs.PuddleWorld(goal_distance=1.33, max_steps=9),
        (PUDDLE, (0.2, 0.4), (0, 0), (1, 1), 2, 9),
    ),
}


def flatten_learned_values(state):
    return np.concatenate([np.ravel(x) for x in state[:4]])


@pytest.mark.parametrize("task", mark_slow_except(TASKS, "puddle"))
@pytest.mark.parametrize("gradient", mark_slow_except(["regular", "natural"], "regular"))
@pytest.mark.parametrize("discount, average_reward_lr", [(0.97, 0), (1, 0.01)])
@pytest.mark.parametrize("family", mark_slow_except(FAMILIES, agents.SEGAC, agents.RLSEGAC))
def test_updates_match_reference_implementation(
    float64, family, discount, average_reward_lr, gradient, task
):
    env, paper_task = TASKS[task]
    agent = family.make_undiscounted(
        actor_lr=0.003,
        discount=discount,
        average_reward_lr=average_reward_lr,
        trace_decay=0.6,
        forgetting=0.98,
        gradient=gradient,
    )
    is_greedy = "EG" in family.__name__
    agent = agent.replace(
        policy=agent.policy.replace(std=0.8, **{"epsilon": 0.2} if is_greedy else {})
    )
    key = jax.random.key(1)
    state, step_count = agent.init(key, env), 2 * BLOCK_SIZE
    blocks = [
        agent.noise(jax.random.fold_in(Keys.from_key(key).explore, b), state, (BLOCK_SIZE,))
        for b in range(2)
    ]
    normals, uniforms = (np.concatenate(parts, axis=-1).T for parts in zip(*blocks, strict=True))
    noises = list(zip(normals, uniforms, strict=True))
    expected = zhang2016.run_algorithms_2_and_3(
        paper_task,
        noises,
        uses_rls="RLS" in family.__name__,
        natural=gradient == "natural",
        epsilon=0.2 if is_greedy else 1,
        sigma=0.8,
        gamma=discount,
        lam=0.6,
        beta=0.98,
        alpha_r=average_reward_lr,
        alpha_xi=0.05,
        alpha_theta=0.003,
    )

    @jax.jit
    def take_step(agent, state, obs, noise, is_last_step):
        action = agent.explore(policies.Noise(*noise), state, agent.encode(state, obs))
        _, next_obs, reward, terminated = env.step(key, obs, env.action_space.from_unit(action))
        transition = Transition(
            obs, action, reward, next_obs, terminated, is_last_step & ~terminated
        )
        return agent.update(key, state, transition)[0], transition

    (_, start), end_reasons, lengths = env.reset(key), set(), [0]
    obs = start
    for noise, (action, values, end_reason) in zip(noises, expected, strict=True):
        lengths[-1] += 1
        state, transition = take_step(agent, state, obs, noise, lengths[-1] == env.max_steps)
        np.testing.assert_allclose(transition.action, action, atol=1e-8)
        np.testing.assert_allclose(flatten_learned_values(state), values, atol=1e-8)
        obs = start if end_reason else transition.next_obs
        end_reasons.add(end_reason)
        lengths += [0] * bool(end_reason)
    assert end_reasons == {"terminated", "truncated", None}

    trained, metrics = jaxac.train(key, agent, env, steps=step_count)
    np.testing.assert_allclose(flatten_learned_values(trained), values, atol=1e-8)
    assert not metrics["diverged"]


@pytest.mark.slow
@pytest.mark.parametrize("env", [envs.MountainCar(), envs.PuddleWorld()], ids=["car", "puddle"])
def test_float32_least_squares_matches_float64_performance(env):
    def compute_final_lengths():
        agent = agents.RLSEGAC.make_undiscounted(forgetting=1)
        results = jaxac.sweep(agent, env, seeds=6, steps=100_000, progress=False)
        assert not results["diverged"].any()
        return results["episode_length"].sel(step=slice(90_001, None)).mean("step")

    float32_lengths = compute_final_lengths()
    with jax.enable_x64():
        float64_lengths = compute_final_lengths()
    assert (float32_lengths.dtype, float64_lengths.dtype) == (np.float32, np.float64)
    assert float32_lengths.median() == pytest.approx(float(float64_lengths.median()), rel=0.05)
    assert float32_lengths.max() < 1.25 * float64_lengths.max() < 250


@pytest.mark.slow
@pytest.mark.parametrize("env, max_length", [(envs.MountainCar(), 200), (envs.PuddleWorld(), 80)])
@pytest.mark.parametrize("gradient", ["regular", "natural"])
def test_undiscounted_agents_learn_both_tasks(env, max_length, gradient):
    named_agents = {
        family.__name__: family.make_undiscounted(gradient=gradient) for family in FAMILIES
    }
    results = jaxac.sweep(named_agents, env, seeds=9, episodes=100, progress=False)
    lengths = results["episode_length"].median("seed")
    assert (lengths.sel(episode=1) > 400).all()
    assert (lengths.sel(episode=100) < max_length).all()


@pytest.mark.parametrize("end_reason", ["terminated", "truncated"])
def test_last_reward_is_credited_before_trace_reset(end_reason):
    agent, key, false = agents.SEGAC(discount=1, trace_decay=1), jax.random.key(0), jnp.bool_(False)
    distant_obs = jnp.array([[0.0], [1.0], [0.5]])
    state = agent.init(key, Constant())
    first = Transition(distant_obs[0], jnp.zeros(1), 0.0, distant_obs[1], false, false)
    second = Transition(distant_obs[1], jnp.zeros(1), 1.0, distant_obs[2], false, false)
    state, _ = agent.update(key, state, first)
    state, diagnostics = agent.update(key, state, second._replace(**{end_reason: ~false}))
    assert diagnostics["td_error"] == 1
    assert state.xi[0, 0] == pytest.approx(agent.critic_lr)
    assert not state.trace.any()


@pytest.mark.slow
def test_epsilon_one_equals_gaussian_agent():
    env, key = envs.PuddleWorld(), jax.random.key(0)
    greedy_agent = agents.SEGAC.make_undiscounted(policy=policies.EpsilonGreedyGaussian(epsilon=1))
    greedy_state, gaussian_state = (
        jaxac.train(key, a, env, steps=200)[0]
        for a in (greedy_agent, agents.STAC.make_undiscounted())
    )
    np.testing.assert_allclose(
        flatten_learned_values(greedy_state), flatten_learned_values(gaussian_state), atol=1e-4
    )


@pytest.mark.slow
def test_mean_action_jacobian_matches_central_differences(float64):
    agent, obs = agents.SEGAC(), jnp.array([0.3, 0.45])
    state, _ = jaxac.train(jax.random.key(0), agent, envs.PuddleWorld(), episodes=5)
    mean = functools.partial(agent.mean_action, state)
    differences = np.array([(mean(obs + d) - mean(obs - d)) / 2e-6 for d in 1e-6 * np.eye(2)])
    assert abs(differences).min() > 1e-3
    np.testing.assert_allclose(jax.jacobian(mean)(obs), differences.T, rtol=1e-5)
