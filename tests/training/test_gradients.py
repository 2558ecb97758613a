"""Every transform, through every component, against central differences in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import Box, Transition, agents, critics, envs, features, networks, policies
from tests.marks import mark_slow, mark_slow_except
from tests.zhang2016 import compute_central_differences

KEY, SPACE = jax.random.key(0), Box(-1, [1, 1])
POLICIES = [
    policies.Gaussian,
    policies.EpsilonGreedyGaussian,
    policies.SmoothEpsilonGreedyGaussian,
    policies.TruncatedGaussian,
    policies.BestOfGaussians,
]
pytestmark = pytest.mark.usefixtures("float64")


def assert_derivatives_match(function, x, h=1e-6):
    x, function = np.array(x, float), jax.jit(function)
    expected, direction = compute_central_differences(function, x, h), np.arange(1.0, len(x) + 1)
    assert abs(expected).max() > 1e-6

    @jax.jit
    def compute_derivatives(x):
        gradient_of_sum = jax.vmap(jax.grad(lambda x: function(x).sum()))(jnp.stack([x, x]))[1]
        directional = jax.jvp(function, (x,), (direction,))[1]
        return jax.jacfwd(function)(x), jax.jacrev(function)(x), directional, gradient_of_sum

    expected_values = expected, expected, expected @ direction, expected.reshape(-1, len(x)).sum(0)
    for actual, value in zip(compute_derivatives(x), expected_values, strict=True):
        np.testing.assert_allclose(actual, value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "make_features",
    [
        lambda width: features.RBF(width=width),
        lambda width: features.RandomFourier(width=width),
        lambda width: features.Fourier(),
    ],
)
def test_feature_derivatives(make_features):
    assert_derivatives_match(lambda x: make_features(x[2])(x[:2], SPACE), [0.3, -0.4, 0.8])


def test_tile_coding_has_zero_jacobian():
    assert not jax.jacobian(features.TileCoding())(jnp.array([0.3, 1.0]), SPACE).any()


@pytest.mark.parametrize("family", mark_slow_except(POLICIES, *POLICIES[:3]))
def test_sample_and_log_prob_derivatives(family):
    noise = policies.Draws(np.array([0.4, -0.3]), np.array(0.25), np.array([[1.0, 2]]))

    def compute_outputs(x):
        policy = family(std=x[4], **{"epsilon": x[5]} if "Epsilon" in family.__name__ else {})
        log_prob = policy.log_prob(x[6:], x[:2], x[2:4])
        return jnp.append(policy.sample(noise, x[:2], x[2:4]), log_prob)

    assert_derivatives_match(compute_outputs, [0.2, -0.6, -0.5, -1, 0.7, 0.2, 0.1, -0.9])


@pytest.mark.parametrize("family", POLICIES)
@pytest.mark.parametrize("dtype", ["float32", mark_slow("float64")])
def test_derivatives_are_finite_at_bounds_ties_and_tails(family, dtype):
    def compute_outputs(x, normal):
        mean, slope, std, action, epsilon = x[:, None]
        policy = family(std=std[0], **{"epsilon": epsilon[0]} if "Eps" in family.__name__ else {})
        sample = policy.sample(policies.Draws(normal[None], jnp.array(0.5), 0 * x[:1]), mean, slope)
        log_prob = policy.log_prob(action, mean, slope)
        return jnp.stack([sample[0], jnp.where(log_prob > -jnp.inf, log_prob, 0)])

    axes = (
        [-1e3, -1, 0, 1, 1.3, 1e3],
        [-1, 0, 1],
        [1e-3, 0.1, 30],
        [-1, 0, 1],
        [0, 0.5, 1],
        [-6, 0, 6],
    )
    with jax.enable_x64(dtype == "float64"):
        points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 6).astype(dtype)
        for transform in jax.jacfwd, jax.jacrev:
            jacobians = jax.jit(jax.vmap(transform(compute_outputs)))(points[:, :5], points[:, 5])
            assert np.isfinite(jacobians).all()


@pytest.mark.parametrize("family", [critics.TD, critics.RLS])
def test_critic_derivatives(family):
    def compute_outputs(x):
        critic = family(**dict.fromkeys(family.field_specs, x[0]))
        gain, memory = critic.gain(critic.init(2), x[1:3], x[3:])
        return critic.gain(memory, gain, x[3:])[0]

    assert_derivatives_match(compute_outputs, [0.3, 1, 0.5, -0.2, 0.7])


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        agents.SEGAC(learn_std=True),
        agents.INAC(actor_network=networks.MLP(hidden=(4,))),
        agents.CACLA(hidden=(3,), optimizer=optax.sgd),
    ],
    ids=lambda agent: type(agent).__name__,
)
def test_action_and_value_derivatives_after_update(agent):
    def compute_outputs(x):
        step = Transition(x[:2], x[2:4], x[4], x[:2] / 2, False, False)
        state, _ = agent.update(KEY, agent.init(KEY, envs.PuddleWorld()), step)
        actions = agent.mean_action(state, x[:2]), agent.act(KEY, state, x[:2])
        return jnp.hstack([*actions, agent.value(state, x[:2])])

    assert_derivatives_match(compute_outputs, [0.3, 0.45, 0.5, -0.2, 1])


@pytest.mark.parametrize(
    "family, field_name, default_value",
    [
        mark_slow(envs.MountainCar, "force", 0.001),
        mark_slow(envs.PuddleWorld, "max_move", 0.03),
        (envs.Pendulum, "mass", 1),
        mark_slow(envs.Acrobot, "max_torque", 1.5),
        mark_slow(envs.CartPole, "max_force", 10),
    ],
)
def test_rollout_derivatives(family, field_name, default_value):
    def compute_outputs(x):
        env = family(**{field_name: default_value * x[0]})
        size = env.action_space.size
        episode = jaxac.rollout(KEY, lambda key, obs: x[1] + x[2] * obs[:size], env, steps=4)
        return jnp.append(episode.next_obs, episode.reward)

    assert_derivatives_match(compute_outputs, [1, 0.3, -0.2])
    boundary_points = jnp.array([[1.0, 1, 0], [1, -5, 0], [1, 0, 0]])
    assert np.isfinite(jax.jit(jax.vmap(jax.jacrev(compute_outputs)))(boundary_points)).all()


@pytest.mark.slow
def test_vmapped_training_derivatives_in_both_modes():
    def compute_score(x):
        policy = policies.SmoothEpsilonGreedyGaussian(epsilon=x[2], temperature=1)
        agent = agents.SEGAC(actor_lr=x[0] / 100, trace_decay=x[1], policy=policy)

        def train_agent(key):
            return jaxac.train(key, agent, envs.PuddleWorld(max_steps=15), steps=45)[1]

        return jax.vmap(train_agent)(jax.random.split(KEY))["episode_return"].sum()

    x = np.array([0.1, 0.3, 0.2])
    expected = compute_central_differences(jax.jit(compute_score), x, 1e-5)
    assert abs(expected).min() > 1e-6
    for transform in jax.grad, jax.jacfwd:
        np.testing.assert_allclose(jax.jit(transform(compute_score))(x), expected, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.INAC, agents.NFAC])
def test_transforms_nest_in_any_order(family):
    def compute_score(rate, key):
        agent, env = family(actor_lr=rate), envs.PuddleWorld(max_steps=3)
        state, _ = jaxac.train(key, agent, env, steps=3)
        return jaxac.evaluate(key, agent, state, env).sum()

    def compute_total_score(rate, keys):
        return jax.vmap(lambda key: jax.vmap(compute_score, (None, 0))(rate, key))(keys).sum()

    compute_gradients = jax.vmap(jax.grad(compute_total_score), (0, None))
    gradients = jax.eval_shape(compute_gradients, jnp.ones(4), jax.random.split(KEY, (2, 3)))
    assert gradients.shape == (4,)
