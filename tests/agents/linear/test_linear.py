"""RAC, INAC, a learned σ, a non-linear mean and schedules, against the paper's equations."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxac
from jaxac import Transition, agents, envs, features, networks, policies
from tests import zhang2016

KEY, ENV, M, HIDDEN = jax.random.key(0), envs.PuddleWorld(), 9, 3
NETWORK = networks.MLP(hidden=(HIDDEN,), activation="tanh")


def make_distribution_function(network, learn_std):
    def compute_mu_sigma(theta, phi):
        if network:
            first, bias, rest = np.split(theta, [M * HIDDEN, (M + 1) * HIDDEN])
            *last, last_bias = rest.reshape(HIDDEN + 1, -1)
            outputs = np.tanh(phi @ first.reshape(M, HIDDEN) + bias) @ last + last_bias
        else:
            outputs = theta.reshape(-1, M) @ phi
        return outputs[:2], 0.8 * 3 ** np.tanh(outputs[2:] / 3) if learn_std else np.full(2, 0.8)

    return compute_mu_sigma


def make_agent(name, network, learn_std, **options):
    return getattr(agents, name).make_undiscounted(
        policy=policies.EpsilonGreedyGaussian(std=0.8, epsilon=0.2),
        features=features.RBF(per_dimension=3),
        actor_network=network,
        learn_std=learn_std,
        std_range=3,
        **options,
    )


@pytest.mark.parametrize("name", ["RAC", "INAC", "SEGAC"])
@pytest.mark.parametrize(
    "network, learn_std, discount, average_lr",
    [
        (None, False, 0.9, 0),
        (None, True, 1, 0.1),
        (NETWORK, False, 1, 0.1),
        (NETWORK, True, 0.9, 0),
    ],
)
def test_updates_match_reference_implementation(
    float64, name, network, learn_std, discount, average_lr
):
    specific_options = {"INAC": {"advantage_lr": 0.03, "advantage_schedule": lambda t: 0.99**t}}
    agent = make_agent(
        name,
        network,
        learn_std,
        discount=discount,
        average_reward_lr=average_lr,
        average_reward_schedule=lambda t: 1 / (t + 1),
        actor_lr=optax.linear_schedule(0.02, 0.01, 20),
        critic_lr=0.05,
        critic_schedule=optax.exponential_decay(1, 10, 0.5),
        **specific_options.get(name, {}),
    )

    def get_alphas(t):
        actor = 0.02 - 0.0005 * min(t, 20)
        return average_lr / (t + 1), 0.05 * 0.5 ** (t / 10), 0.03 * 0.99**t, actor

    rng, state = np.random.default_rng(0), agent.init(KEY, ENV)
    steps = [
        Transition(rng.random(2), rng.normal(size=2), rng.normal(), rng.random(2), t == 9, t == 19)
        for t in range(30)
    ]
    phi = [[np.array(agent.encode(state, obs)) for obs in (s.obs, s.next_obs)] for s in steps]
    encoded = [s._replace(obs=a, next_obs=b) for s, (a, b) in zip(steps, phi, strict=True)]
    compute_mu_sigma, initial_theta = (
        make_distribution_function(network, learn_std),
        np.array(ravel_pytree(state.theta)[0]),
    )
    *_, (theta, v, w, r_bar) = zhang2016.run_with_any_policy(
        name,
        encoded,
        compute_mu_sigma,
        initial_theta,
        gamma=discount,
        lam=0.5,
        get_alphas=get_alphas,
        beta=0.99,
    )
    for step in steps:
        state, _ = agent.update(KEY, state, step)

    assert abs(theta - initial_theta).max() > 1e-3
    actual = ravel_pytree((state.theta, state.average_reward, state.xi))[0]
    expected = np.hstack([theta, r_bar, v, [] if name == "RAC" else w])
    np.testing.assert_allclose(actual[: len(expected)], expected, atol=1e-7)
    mean_and_std = agent.mean_action(state, steps[0].obs), agent.std(state, steps[0].obs)
    np.testing.assert_allclose(mean_and_std, compute_mu_sigma(theta, phi[0][0]), atol=1e-7)


@pytest.mark.parametrize("name", ["INAC", "SEGAC"])
@pytest.mark.parametrize("network", [None, NETWORK])
def test_greedy_action_maximizes_advantage_over_candidates(float64, name, network):
    agent, rng = make_agent(name, network, True), np.random.default_rng(1)
    state, compute_mu_sigma = agent.init(KEY, ENV), make_distribution_function(network, True)
    flat, unravel = ravel_pytree(state.theta)
    for _ in range(10):
        theta, xi, phi = rng.normal(size=len(flat)), rng.normal(size=state.xi.shape), rng.random(M)
        (mu, sigma), rho, w = (
            compute_mu_sigma(theta, phi),
            rng.normal(size=2),
            xi[1:].ravel()[: len(flat)],
        )
        candidates = [mu + rho * signs * sigma for signs in itertools.product([1, -1], repeat=2)]
        best = max(
            candidates, key=lambda u: w @ zhang2016.compute_eq_21(u, compute_mu_sigma, theta, phi)
        )
        state = state._replace(theta=unravel(theta), xi=jnp.array(xi))
        np.testing.assert_allclose(agent.explore(policies.Noise(rho, 0.9), state, phi), best)


def test_best_draw_is_ranked_by_advantage_slope_with_per_dimension_std(float64):
    agent = make_agent("SEGAC", None, True).replace(policy=policies.BestOfGaussians(std=0.8))
    state, compute_mu_sigma, rng = (
        agent.init(KEY, ENV),
        make_distribution_function(None, True),
        np.random.default_rng(2),
    )
    for _ in range(20):
        theta, xi, phi = rng.normal(size=(4, M)), rng.normal(size=(5, M)), rng.random(M)
        (mu, sigma), draws = compute_mu_sigma(theta, phi), rng.normal(size=(8, 2))
        score = functools.partial(
            zhang2016.compute_eq_21, compute_mu_sigma=compute_mu_sigma, theta=theta.ravel(), phi=phi
        )
        slope = xi[1:].ravel() @ zhang2016.compute_central_differences(score, mu, h=1e-3)
        candidates = mu + sigma * draws
        noise, state = policies.Draws(draws[0], 0.9, draws[1:]), state._replace(theta=theta, xi=xi)
        best = candidates[np.argmax(candidates @ slope)]
        np.testing.assert_allclose(agent.explore(noise, state, phi), best)


VARIANTS = {
    "RAC": agents.RAC.make_undiscounted(),
    "INAC": agents.INAC.make_undiscounted(),
    "learned std": agents.SEGAC.make_undiscounted(learn_std=True),
    "network": agents.SEGAC.make_undiscounted(
        actor_network=networks.MLP(hidden=(8,), activation="tanh"), actor_lr=1e-4
    ),
    "Fourier": agents.SEGAC.make_undiscounted(features=features.Fourier()),
    "random Fourier": agents.SEGAC.make_undiscounted(features=features.RandomFourier()),
    "tiles": agents.SEGAC.make_undiscounted(features=features.TileCoding()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_variant_learns_puddle_world_and_reloads(name, tmp_path):
    options = {"seeds": 5, "episodes": 100, "keep_states": True, "progress": False}
    results = jaxac.sweep(VARIANTS[name], ENV, **options)
    lengths = results["episode_length"].median("seed")
    assert lengths[-10:].mean() < 150 < 400 < lengths[0]
    jaxac.Trained.from_sweep(results.sel(seed=0)).save(tmp_path / "agent.npz")
    loaded = jaxac.Trained.load(tmp_path / "agent.npz")
    assert loaded.agent == VARIANTS[name] and loaded.state.xi.any()
    np.testing.assert_array_equal(loaded.state.xi.ravel(), results["state.xi"].sel(seed=0))


@pytest.mark.slow
def test_saved_sweep_distinguishes_schedules(tmp_path):
    def run_sweep(steps):
        agent = agents.RAC.make_undiscounted(
            actor_lr=optax.warmup_constant_schedule(0, 0.01, steps)
        )
        return jaxac.sweep(agent, ENV, seeds=1, steps=10, out=tmp_path)

    assert run_sweep(100).identical(run_sweep(100))
    with pytest.raises(FileExistsError, match="actor_lr"):
        run_sweep(200)


@pytest.mark.parametrize("name", ["actor", "critic", "advantage", "average_reward"])
def test_schedule_is_held_in_its_field_and_replaced_by_a_number(name):
    field, schedule = f"{name}_lr", optax.linear_schedule(0.5, 0.0, 4)
    agent = jax.tree.map(lambda x: x, agents.INAC(**{field: schedule}))
    state = jax.eval_shape(agent.init, KEY, ENV)._replace(steps=2)
    assert getattr(agent, field) is schedule and agent.get_learning_rate(state, name) == 0.25
    assert agent.replace(**{field: 0.001}) == agents.INAC(**{field: 0.001})
    assert jax.tree.structure(agent) != jax.tree.structure(agent.replace(**{field: lambda t: 0.5}))
    assert agent.replace(**{f"{name}_schedule": lambda t: 3}).get_learning_rate(state, name) == 0.75


@pytest.mark.slow
def test_reward_scale_is_equivalent_to_actor_rate():
    class ScaledPuddleWorld(envs.PuddleWorld):
        scale: float = 1.0

        def step(self, key, state, action):
            state, obs, reward, terminated = super().step(key, state, action)
            return state, obs, self.scale * reward, terminated

    def train_actor(scale):
        agent = agents.SEGAC(actor_lr=2e-4 / scale)
        return jaxac.train(KEY, agent, ScaledPuddleWorld(scale=scale), steps=500)[0].theta

    np.testing.assert_allclose(train_actor(1024), train_actor(1), rtol=1e-5, atol=1e-12)
