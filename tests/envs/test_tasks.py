import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jaxac
from jaxac import envs
from tests import zhang2016

KEY = jax.random.key(0)
ACTION_STRATEGY = st.floats(-3, 3)


def assert_step_matches_reference(env, reference_step, state, action):
    with jax.enable_x64():
        scaled = np.array(action) * env.action_space.high
        next_state, obs, reward, terminated = env.step(KEY, jnp.array(state), scaled)
    expected = reference_step(np.array(state), np.array(action))
    np.testing.assert_allclose([next_state, obs], [expected[0]] * 2, atol=1e-12)
    assert (float(reward), bool(terminated)) == (pytest.approx(expected[1]), expected[2])


@given(st.floats(-1.5, 0.5), st.floats(-0.07, 0.07), ACTION_STRATEGY)
@example(-1.49, -0.05, -1.0)
@example(0.49, 0.05, 1.0)
def test_mountain_car_step_matches_reference(position, velocity, action):
    assert_step_matches_reference(
        envs.MountainCar(), zhang2016.step_mountain_car, [position, velocity], [action]
    )


@given(st.floats(0, 1), st.floats(0, 1), ACTION_STRATEGY, ACTION_STRATEGY)
@example(0.3, 0.6, 0.0, 0.0)
@example(0.8, 0.9, 0.0, 0.0)
@example(0.94, 0.94, 1.0, 1.0)
def test_puddle_world_step_matches_reference(x, y, right, up):
    assert_step_matches_reference(
        envs.PuddleWorld(), zhang2016.step_puddle_world, [x, y], [right, up]
    )


@pytest.mark.parametrize(
    "env, start", [(envs.MountainCar, (-0.5, 0)), (envs.PuddleWorld, (0.2, 0.4))]
)
def test_reset_returns_published_start_state(env, start):
    np.testing.assert_allclose(env().reset(KEY)[1], start)


def simulate_steps(env, state, policy, steps):
    """Returns each step's state, observation, reward and flag, ignoring termination."""

    def step(carry, _):
        result = env.step(KEY, carry[0], jnp.array([policy(carry[1])]))
        return result[:2], result

    return jax.tree.map(np.asarray, jax.lax.scan(step, (state, state[0]), length=steps)[1])


@pytest.mark.parametrize("seed", range(3))
def test_pendulum_matches_gymnasium(float64, seed):
    env, reference_env = envs.Pendulum(), gymnasium.make("Pendulum-v1")
    reference_env.reset(seed=seed)
    state, rng, speeds = jnp.array(reference_env.unwrapped.state), np.random.default_rng(seed), [1]
    for step in range(1, 201):
        action = np.sign(speeds[-1]) * rng.uniform(-1, 3, 1)  # Accelerates to the speed limit.
        state, obs, reward, terminated = jax.jit(envs.Pendulum.step)(env, KEY, state, action)
        expected = reference_env.step(action)
        np.testing.assert_allclose([*obs, reward], [*expected[0], expected[1]], atol=1e-5)
        assert (terminated, step == env.max_steps) == expected[2:4]
        speeds.append(obs[2])
    assert np.abs(speeds).max() == 8


def test_pendulum_reset_covers_initial_state_range():
    states = jax.vmap(envs.Pendulum().reset)(jax.random.split(KEY, 2000))[0]
    np.testing.assert_allclose([-states.min(0), states.max(0)], [[np.pi, 1]] * 2, rtol=0.01)


@pytest.mark.parametrize("torque", [0, 1.2])
def test_acrobot_energy_change_equals_actuator_work(float64, torque):
    mass, length, inertia = 0.8, 1.3, 0.6
    env = envs.Acrobot(dt=1e-5, link_mass=mass, link_length=length, link_inertia=inertia)
    state = env.reset(KEY)[0]._replace(joints=jnp.array([1.5, 1, -1, 2]))
    q1, w1, q2, w2 = simulate_steps(env, state, lambda _: torque, 10_000)[1].T
    upper, lower = length * np.exp(1j * q1), length * np.exp(1j * (q1 + q2))  # Real axis: down.
    speeds = abs(upper * w1 / 2), abs(upper * w1 + lower * (w1 + w2) / 2)
    kinetic = mass * (speeds[0] ** 2 + speeds[1] ** 2) + inertia * (w1**2 + (w1 + w2) ** 2)
    potential = -mass * 9.81 * (upper / 2 + upper + lower / 2).real
    assert np.ptp(kinetic / 2 + potential - torque * np.unwrap(q2)) < 1e-3 * np.ptp(potential)


@pytest.mark.parametrize("force", [0, 2])
def test_cart_pole_energy_change_equals_actuator_work(float64, force):
    env = envs.CartPole(dt=1e-5, cart_mass=0.7, pole_mass=0.4, pole_length=1.2)
    state = env.reset(KEY)[0]._replace(body=jnp.array([0, 0.5, 0.3, -0.2]))
    x, v, angle, w = simulate_steps(env, state, lambda _: force, 150_000)[1].T
    kinetic = 0.7 * v**2 + 0.4 * abs(v + 0.6 * w * np.exp(1j * angle)) ** 2
    potential = 0.4 * 9.81 * 0.6 * np.cos(angle)
    assert np.ptp(kinetic / 2 + potential - force * x) < 1e-3 * np.ptp(potential)


def test_acrobot_reward_and_termination():
    def run_bang_bang_policy(**options):
        env = envs.Acrobot(**options)
        return simulate_steps(
            env, env.reset(KEY)[0], lambda obs: jnp.where(obs[3] >= 0, 9.0, -9.0), 75
        )

    _, obs, rewards, terminated = run_bang_bang_policy()
    heights = (2 - np.cos(obs[:, 0]) - np.cos(obs[:, 0] + obs[:, 2])) / 4
    assert not rewards[:-1].any() and np.flatnonzero(terminated).tolist() == [74]
    assert 0.9 < heights.max() <= rewards[-1] < 0.99

    _, _, rewards, terminated = run_bang_bang_policy(reward="height")
    np.testing.assert_allclose(rewards, heights - 1, atol=1e-3)
    assert not terminated.any()

    states, _, rewards, terminated = run_bang_bang_policy(goal_height=0.5)
    terminal_index = terminated.argmax()
    assert terminal_index < 74 and rewards[: terminal_index + 1].tolist() == [
        0
    ] * terminal_index + [1]
    assert 0.5 < states.peak[terminal_index] < 0.52  # Integration stops within the step.


def test_cart_pole_reward_and_termination():
    def run_constant_force(force, **options):
        env = envs.CartPole(**options)
        _, obs, rewards, terminated = simulate_steps(env, env.reset(KEY)[0], lambda _: force, 500)
        end = terminated.argmax() + 1 if terminated.any() else None
        return obs[:end], rewards[:end], end

    assert (
        run_constant_force(0)[1].sum(),
        run_constant_force(0)[2],
        run_constant_force(0, failure_reward=-7)[2],
    ) == (0, 500, None)
    obs, rewards, end = run_constant_force(1)
    in_goal = (abs(obs[:, 0]) <= 0.05) & (abs(obs[:, 2]) <= np.radians(3))
    assert abs(obs[-2, 2]) < np.radians(30) <= abs(obs[-1, 2]) and in_goal.any()
    assert rewards.tolist() == [*(in_goal[:-1] - 1), -2 * (501 - end)]
    assert run_constant_force(1, failure_reward=-7)[1][-1] == -7


def test_test_task_has_published_settings():
    assert envs.Acrobot(reward="height", gravity=5).test_task == envs.Acrobot(gravity=5)
    env = envs.CartPole(failure_reward=-100).test_task
    x, v, angle, w = jax.vmap(env.reset)(jax.random.split(KEY, 5000))[1].T
    extents = np.array([x, x + np.sin(angle) / 2, angle])
    np.testing.assert_allclose(
        [-extents.min(1), extents.max(1)], [[0.5, 0.5, np.pi / 18]] * 2, 0.02
    )
    assert abs(extents[:2]).max() <= 0.5 and env.failure_reward is None
    assert not v.any() and not w.any()


@pytest.mark.slow
@pytest.mark.parametrize("actuators", [1, 7])
def test_linear_quadratic_optimum_is_attained_and_locally_optimal(actuators):
    env, keys = envs.LinearQuadratic(actuators=actuators), jax.random.split(jax.random.key(0), 3000)
    optimal_return, gains = env.optimum()

    @jax.jit
    def run_episodes(gains):
        return jax.vmap(lambda key: jaxac.rollout(key, lambda _, x: gains @ x, env))(keys)

    episodes = run_episodes(gains)
    actual_return = episodes.reward.sum(1).mean()
    assert (
        actual_return == pytest.approx(float(optimal_return), rel=0.015)
        and (abs(episodes.action) > 1).mean() < 1e-3
    )
    assert not run_episodes(0 * gains).reward.any()
    for perturbation in np.random.default_rng(0).normal(0, 0.1, (4, *gains.shape)):
        assert (
            max(run_episodes(gains + sign * perturbation).reward.sum(1).mean() for sign in (1, -1))
            < actual_return
        )
