"""The neural agents against reference implementations, and each algorithm's own properties."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxac
from jaxac import Box, Transition, agents, envs, networks, policies
from jaxac.agents.neural.denfac import invert_gradient
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.sac import SquashedGaussian
from tests import zimmer2016
from tests.marks import mark_slow
from tests.probes import Constant, Target

KEY, PENDULUM = jax.random.key(0), envs.Pendulum()
SMALL_OPTIONS = {
    "hidden": (7, 5),
    "actor_hidden": (6,),
    "activation": "leaky_relu",
    "standardize": False,
}


class MultiDimensionalEnv(Constant):
    max_steps: int = 40
    observation_space = Box(0, [1, 1, 1])
    action_space = Box(-1, [1, 1])


def make_records(count=20):
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(1, 2, (2, count, 3))
    action, reward = rng.uniform(-1, 1, (count, 2)), rng.normal(0, 30, count)
    return obs, action, reward, next_obs, rng.random(count) < 0.3, rng.uniform(0.1, 0.6, count)


def fill_buffer(state, rows):
    buffer = state.buffer
    for row in zip(*rows[:-1], np.log(rows[-1]), strict=True):
        buffer = jax.jit(type(buffer).add)(
            buffer, Record(*row[: len(jax.tree.leaves(buffer.example))])
        )
    return state._replace(buffer=buffer)


def convert_to_numpy(tree):
    return jax.tree.map(np.asarray, tree)


def assert_leaves_close(actual, expected, tolerance=1e-9):
    """The reference uses other containers, so only the leaves are compared."""
    leaves = jax.tree.leaves(actual), jax.tree.leaves(expected)
    chex.assert_trees_all_close(*leaves, rtol=1e-7, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    "normalization, weight, bounds",
    [
        ("batch", "truncated", "invert"),
        mark_slow("none", "inverse", "none"),
        mark_slow("none", "tempered_inverse", "none"),
        mark_slow("none", "none", "invert"),
    ],
)
@pytest.mark.parametrize("reset", [False, mark_slow(True)])
def test_fitted_iteration_on_partial_buffer_matches_reference(
    float64, normalization, weight, bounds, reset
):
    agent = agents.PublishedDENFAC(
        **SMALL_OPTIONS,
        actor_lr=0.3,
        critic_lr=0.3,
        init_std=0.5,
        policy=policies.TruncatedGaussian(std=0.6),
        iterations=1,
        critic_steps=3,
        actor_steps=4,
        buffer_size=300,
        normalization=normalization,
        importance_weight=weight,
        action_bounds=bounds,
        reset_actor=reset,
        reset_critic=reset,
    )
    state = agent.init(KEY, MultiDimensionalEnv())
    nan_rows = jax.tree.map(lambda x: x * np.nan, state.buffer.rows)
    state = fill_buffer(state._replace(buffer=state.buffer._replace(rows=nan_rows)), make_records())
    fitted = jax.jit(type(agent).fit)(agent, KEY, state)

    initial_params = [convert_to_numpy(model.weights.params) for model in state[:2]]
    if reset:
        critic_key, actor_key = jax.random.split(jax.random.split(jax.random.fold_in(KEY, 0))[1])
        reset_models = agent.actor.init(actor_key, 3, 2), agent.critic.init(critic_key, 5, 1)
        initial_params = [convert_to_numpy(model.weights.params) for model in reset_models]
    standard_moments = [(0, 1)] * 2 if normalization == "batch" else None
    expected = zimmer2016.run_fitted_iteration(
        *((convert_to_numpy(model.weights.params), standard_moments) for model in state[:2]),
        initial_params,
        make_records(),
        batch_norm=normalization == "batch",
        weight=weight,
        invert=bounds == "invert",
        std=0.6,
        gamma=0.99,
        C=3,
        G=4,
        rate=0.3,
        b1=0,
        max_norm=10,
    )
    assert_leaves_close([model.weights.params for model in fitted[:2]], expected, 1e-6)


@pytest.mark.parametrize("family", [mark_slow(agents.DDPG), agents.TD3])
def test_ddpg_update_matches_reference(float64, family):
    agent = family(**SMALL_OPTIONS, actor_lr=0.1, critic_lr=0.1, target_rate=0.3, policy_delay=1)
    state = agent.init(KEY, MultiDimensionalEnv())
    other = agent.init(jax.random.key(1), MultiDimensionalEnv())
    state = state._replace(target_actor=other.target_actor, target_critic=other.target_critic)
    normal = np.random.default_rng(1).normal(0, 2, (1, 20, 2))
    updated, _ = jax.jit(family.update_networks)(agent, state, Record(*make_records()[:-1]), normal)
    expected = zimmer2016.run_ddpg_update(
        convert_to_numpy(state.actor.weights.params),
        convert_to_numpy(state.critic.weights.params),
        convert_to_numpy([state.target_actor.params, *state.target_critic.params]),
        make_records(),
        noise=np.clip(0.2 * normal[0], -0.5, 0.5) if family is agents.TD3 else 0,
        gamma=0.99,
        tau=0.3,
        rate=0.1,
    )
    weights = (
        updated.actor.weights,
        updated.critic.weights,
        updated.target_actor,
        updated.target_critic,
    )
    assert_leaves_close([member.params for member in weights], expected)
    assert len(updated.critic.weights.params) == (2 if family is agents.TD3 else 1)


@pytest.mark.slow
def test_td3_updates_actor_and_targets_every_second_update():
    agent, batch = agents.TD3(**SMALL_OPTIONS), Record(*make_records()[:-1])
    state, changed = agent.init(KEY, MultiDimensionalEnv()), []
    for _ in range(4):
        old = state
        state, _ = jax.jit(agents.TD3.update_networks)(agent, state, batch, jnp.ones((1, 20, 2)))
        parts = [
            (s.critic.weights, s.actor.weights, s.target_actor, s.target_critic)
            for s in (old, state)
        ]
        differences = jax.tree.map(np.subtract, *parts)
        changed.append([bool(optax.tree.norm(difference) > 0) for difference in differences])
    assert changed == [[True, False, False, False], [True] * 4] * 2


@pytest.mark.parametrize(
    "action, increase_factor, decrease_factor",
    [(-1.5, 1.25, -0.25), (-1, 1, 0), (0.5, 0.25, 0.75), (1, 0, 1), (1.5, -0.25, 1.25)],
)
def test_invert_gradient_scales_by_distance_to_bound(action, increase_factor, decrease_factor):
    """The factors scale a descent step that increases the action, and one that decreases it."""
    outputs, backward = jax.vjp(invert_gradient, jnp.full(2, action, float))
    assert outputs.tolist() == [action, action]
    assert backward(jnp.array([-2.0, 2.0]))[0].tolist() == [
        -2 * increase_factor,
        2 * decrease_factor,
    ]


class LinearRewardEnv(Target):
    def step(self, key, state, action):
        return (), jnp.array([0.5]), action[0] / 4 - 5 * action[1], True


@pytest.mark.slow
def test_inverted_gradients_keep_linear_actor_at_bounds():
    def train_final_action(bounds):
        agent = agents.DENFAC(
            **SMALL_OPTIONS, action_bounds=bounds, fit_every=100, normalization="none"
        )
        return agent.mean_action(jaxac.train(KEY, agent, LinearRewardEnv(), steps=600)[0], [0.5])

    np.testing.assert_allclose(train_final_action("invert"), [1, -1], atol=0.1)
    assert abs(train_final_action("none")).min() > 2


@pytest.mark.slow
def test_stored_log_prob_is_behavior_policy_density():
    agent = agents.DENFAC(**SMALL_OPTIONS, warmup_steps=5, fit_every=100)
    state, _ = jaxac.train(KEY, agent, Target(), steps=12)
    batch, _ = state.buffer.latest(12)
    densities = zimmer2016.compute_density(batch.action, agent.mean_action(state, batch.obs), 0.6)
    np.testing.assert_allclose(np.exp(batch.log_prob), [*densities[:7], *[0.25] * 5], rtol=1e-4)


@pytest.mark.slow
def test_warmup_is_uniform_and_scaler_matches_observations():
    agent = agents.DENFAC(hidden=(4,), warmup_steps=2000, fit_every=2000, iterations=1)
    state, _ = jaxac.train(KEY, agent, Target(), steps=2000)
    batch, _ = state.buffer.latest(2000)
    assert stats.kstest(np.ravel(batch.action), "uniform", (-1, 2)).pvalue > 0.01
    np.testing.assert_allclose(state.scaler, [batch.obs.mean(0), batch.obs.var(0)], rtol=1e-4)


@pytest.mark.parametrize("family", [agents.CACLA, mark_slow(agents.NFAC)])
@pytest.mark.parametrize("reward", [-50, 50])
def test_on_policy_actor_imitates_only_positive_td_error_actions(family, reward):
    agent, obs, action = family(standardize=False), jnp.ones(3), jnp.array([0.9, -0.9])
    state = agent.init(KEY, MultiDimensionalEnv())
    updated, _ = agent.update(KEY, state, Transition(obs, action, reward, obs, True, False))
    differences = [abs(agent.mean_action(s, obs) - action) for s in (state, updated)]
    assert (
        (differences[1] < differences[0] - 1e-3).all()
        if reward > 0
        else np.allclose(*differences, atol=1e-6)
    )
    assert np.sign(agent.value(updated, obs) - agent.value(state, obs)) == np.sign(reward)
    assert family is agents.CACLA or updated.buffer.size == 0


def test_squashed_density_matches_change_of_variables(float64):
    normal, mean, std = np.array([0.3, -1.2]), np.array([0.5, 2.0]), np.array([0.7, 1.5])
    action, log_prob = SquashedGaussian().draw_action(normal, np.append(mean, np.log(std)))
    expected = stats.norm.pdf(np.arctanh(action), mean, std) / (1 - action**2)
    np.testing.assert_allclose(action, np.tanh(mean + std * normal))
    np.testing.assert_allclose(np.exp(log_prob), expected.prod())


@pytest.mark.parametrize("u", [-60.0, -9.0, 0.0, 1e-3, 4.0, 200.0])
def test_squashed_density_is_accurate_when_tanh_saturates(u):
    def compute_log_prob(mean):
        return SquashedGaussian().draw_action(jnp.zeros(1), jnp.array([mean, 0]))[1]

    expected = stats.norm.logpdf(0) + 2 * np.log(np.cosh(u)), 2 * np.tanh(u)
    np.testing.assert_allclose(
        jax.value_and_grad(compute_log_prob)(u), expected, rtol=1e-6, atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("entropy", [-1, 0])
def test_sac_converges_to_target_entropy(entropy):
    agent = agents.SAC(hidden=(32, 32), entropy_per_dimension=entropy, temperature_lr=0.01)
    state, _ = jaxac.train(KEY, agent, Target(), steps=4000)
    outputs = agent.actor.network(state.actor.weights, agent.make_inputs(state, jnp.array([0.5])))
    _, log_prob = agent.policy.draw_action(jax.random.normal(KEY, (5000, 2)), outputs)
    assert float(-log_prob.mean()) == pytest.approx(2 * entropy, abs=0.2)


@pytest.mark.slow
def test_custom_network_and_optimizer_learn():
    def make_network(outputs):
        return networks.Custom(
            init=lambda key, x: {"w": jnp.zeros((outputs, 2 * len(x) + 1))},
            apply=lambda params, x: params["w"] @ jnp.hstack([1, x, x**2]),
        )

    options = {"optimizer": optax.adabelief, "actor_lr": 0.01, "critic_lr": 0.01}
    agent = agents.TD3(actor_network=make_network(2), critic_network=make_network(1), **options)
    state, _ = jaxac.train(KEY, agent, Target(), steps=3000)
    np.testing.assert_allclose(agent.mean_action(state, [0.5]), [0.5, -0.5], atol=0.05)
    with pytest.raises(ValueError, match=r"must have shape \(2,\), not \(3,\)"):
        jaxac.train(KEY, agent.replace(actor_network=make_network(3)), Target(), steps=1)


@pytest.mark.slow
def test_training_gradient_matches_central_differences(float64):
    fit_options = {"fit_every": 10, "iterations": 2}
    options = {
        "hidden": (4,),
        "batch_size": 4,
        "buffer_size": 30,
        **fit_options,
    }  # Some ReLUs output 0.

    def compute_score(rate):
        agent = agents.DENFAC(actor_lr=rate, warmup_steps=5, **options)
        return jaxac.train(KEY, agent, PENDULUM.replace(max_steps=30), steps=30)[1][
            "episode_return"
        ][0]

    expected = float(compute_score(0.01 + 1e-7) - compute_score(0.01 - 1e-7)) / 2e-7
    assert abs(expected) > 0.1
    assert float(jax.grad(compute_score)(0.01)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "family", [agents.CACLA, mark_slow(agents.NFAC), mark_slow(agents.DENFAC), agents.TD3]
)
def test_critic_loss_matches_manual_computation(family):
    """With one terminal transition, the loss is half the squared error, summed over the critics."""
    options = {"hidden": (3,), "actor_hidden": (3,), "standardize": False, "reward_scale": 0.5}
    options |= {"iterations": 1, "critic_steps": 1, "actor_steps": 1, "importance_weight": "none"}
    options |= {"warmup_steps": 0, "batch_size": 4, "buffer_size": 4, "normalization": "none"}
    options |= {"activation": "leaky_relu"}
    agent = family(**{name: x for name, x in options.items() if name in family.field_specs})
    obs, action = np.float32([0.1, 0.7, 0.4]), np.float32([0.9, -0.2])
    state = jax.jit(family.init)(agent, KEY, MultiDimensionalEnv())
    _, diagnostics = agent.update(KEY, state, Transition(obs, action, 6.0, obs, True, False))

    params = convert_to_numpy(state.critic.weights.params)
    inputs = obs if family in (agents.CACLA, agents.NFAC) else np.append(obs, action)
    members = params if family is agents.TD3 else [params]
    outputs = np.array([zimmer2016.run_forward(layers, inputs)[0] for layers in members])
    expected = ((outputs - 0.5 * 6.0) ** 2 / 2).sum()
    assert float(diagnostics["critic_loss"]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("temperature_lr", [0, 0.1])
def test_only_zero_temperature_lr_fixes_temperature_under_schedule(temperature_lr):
    agent = agents.SAC(hidden=(), temperature_lr=temperature_lr, optimizer=make_scheduled_sgd)
    state = agent.init(KEY, MultiDimensionalEnv())
    arguments = Record(*make_records()[:-1]), jnp.ones((2, 20, 2))
    updated, _ = jax.jit(agents.SAC.update_networks)(agent, state, *arguments)
    assert (updated.log_temperature == state.log_temperature) == (temperature_lr == 0)


def make_scheduled_sgd(rate):
    return optax.sgd(optax.linear_schedule(0.01, rate, 1000))


@pytest.mark.slow
def test_default_fac_learns_six_action_dimensions():
    """The zero action scores 0, a saturated one about -100, and the optimum about 6."""
    env = envs.LinearQuadratic(actuators=6)
    _, metrics = jaxac.train(KEY, agents.FAC(), env, steps=5000, eval_every=500, eval_episodes=50)
    assert metrics["eval_return"][-5:].mean() > 1


class FitOverrideDENFAC(agents.DENFAC):
    """Overrides only `fit`, and adds 1000 to `steps` in it."""

    def fit(self, key, state):
        fitted = super().fit(key, state)
        return fitted._replace(steps=fitted.steps + 1000)


MINIMAL_FIT = {"hidden": (), "actor_hidden": (), "iterations": 1, "warmup_steps": 0}
MINIMAL_FIT |= {"critic_steps": 1, "actor_steps": 1, "batch_size": 2, "buffer_size": 9}


@pytest.mark.parametrize(
    "options, expected_steps",
    [
        ({}, [200, 250, 400]),
        ({"max_fit_interval": None}, [250]),
        ({"fit_every": 150}, [150, 300]),
    ],
)
def test_fit_schedule_in_long_episode(options, expected_steps):
    agent, obs = agents.DENFAC(**MINIMAL_FIT, **options), jnp.zeros(1)

    def store_transition(state, step_number):
        state, _ = agent.learn(
            KEY, state, Transition(obs, obs, 0.0, obs, False, step_number == 250)
        )
        return state, agent.fit_due(state)

    step_numbers = np.arange(1, 401)
    _, is_due = jax.lax.scan(store_transition, agent.init(KEY, Constant()), step_numbers)
    assert step_numbers[np.asarray(is_due)].tolist() == expected_steps


def test_default_denfac_ignores_behavior_density():
    agent, records = agents.DENFAC(), Record(*make_records())
    state = jax.eval_shape(agent.init, KEY, MultiDimensionalEnv())
    assert (agent.compute_importance_weights(state, records) == 1).all()


@pytest.mark.slow
def test_update_weights_logged_transition_by_its_density():
    """With one terminal transition, the loss is its weight times half the squared error."""
    agent, obs = agents.FAC(**MINIMAL_FIT), jnp.zeros(3)
    state = agent.init(KEY, MultiDimensionalEnv())
    step = Transition(obs, jnp.array([0.9, -0.2]), 1.0, obs, True, False)
    (updated, rare), (_, common) = (
        agent.update(KEY, state, step, log_prob=np.log(density)) for density in (0.01, 0.25)
    )
    assert np.exp(updated.buffer.latest(1)[0].log_prob) == pytest.approx(0.01)
    assert rare["critic_loss"] / common["critic_loss"] == pytest.approx((0.25 / 0.01) ** 0.5)


def test_train_calls_overridden_fit():
    agent = FitOverrideDENFAC(**MINIMAL_FIT)
    state, _ = jaxac.train(KEY, agent, Constant(), episodes=2)
    assert state.steps == 2 * 5 + 2 * 1000 and not state.is_fit_due
    assert state.critic.optimizer_state[0].count == 2  # `super().fit` took one step per episode.


@pytest.mark.parametrize("family", [agents.DENFAC, FitOverrideDENFAC])
def test_fit_returns_state_without_diagnostics(family):
    agent = family(**MINIMAL_FIT)
    state = jax.eval_shape(agent.init, KEY, Constant())
    chex.assert_trees_all_equal_structs(jax.eval_shape(agent.fit, KEY, state), state)
