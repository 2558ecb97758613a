"""The kernel engine computes the XLA loop's runs. On a GPU these tests run the real kernel."""

import functools
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs, features, policies
from jaxac.core import Box, Env
from jaxac.training import drivers, engines
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup
from tests.marks import mark_slow
from tests.probes import ActionRewardEnv, Counter, DiagnosticAgent
from tests.training.helpers import run_driver
from tests.windows import compute_expected_curves

SMALL_RBF, FOURIER = features.RBF(per_dimension=3), features.Fourier(order=3)
PUDDLE_WORLD = envs.PuddleWorld(max_steps=13, goal_distance=1.37)  # Its episode lengths vary.
EPISODES, STEPS = {"episodes": 6}, {"steps": 270}  # The latter uses two blocks of noise.


class Drift(Env):
    """A user's task, with a dict for its state, a random start and a noisy step."""

    max_steps: int = 11
    noise: float = 0.1
    observation_space = Box(-2, [2, 2])
    action_space = Box(0, 3)

    def reset(self, key):
        position = jax.random.uniform(key, (2,), minval=-1)
        return {"position": position, "age": jnp.int32(0), "key": key}, position

    def step(self, key, state, action):
        position = state["position"].at[0].add(0.1 * (action[0] - 1.5))
        position += self.noise * jax.random.normal(key, (2,))
        own_key, bonus_key = jax.random.split(state["key"])
        reward = jax.random.bernoulli(bonus_key) - jnp.linalg.norm(position) * state["age"] / 10
        state = {"position": position, "age": state["age"] + 1, "key": own_key}
        return state, position, reward, abs(position).max() > 1


class SortingDrift(Drift):
    def step(self, key, state, action):
        return super().step(key, state | {"position": jnp.sort(state["position"])}, action)


TASKS = {
    "PuddleWorld": (PUDDLE_WORLD, features.RBF()),
    "MountainCar": (envs.MountainCar(max_steps=13), features.Fourier()),
    "Pendulum": (envs.Pendulum(max_steps=13), features.RBF()),
    "CartPole": (envs.CartPole(max_steps=13, random_start=True), FOURIER),
    "Acrobot": (envs.Acrobot(max_steps=13, reward="height"), SMALL_RBF),
    "LinearQuadratic": (envs.LinearQuadratic(max_steps=13), features.RandomFourier(size=40)),
    "Drift": (Drift(), FOURIER),
}
POLICIES = [
    policies.BestOfGaussians(candidates=3),
    policies.SmoothEpsilonGreedyGaussian(),
    policies.TruncatedGaussian(),
]  # The default agents have the other two.


def assert_driver_equals_xla_loop(driver, setup, **options):
    budget, keys = (
        make_budget(setup.env.max_steps, **options),
        jax.random.split(jax.random.key(0), 5),
    )
    actual, expected = (
        jax.jit(jax.vmap(functools.partial(run_driver, each, setup, budget)))(keys)
        for each in (driver, drivers.run_in_scans)
    )
    assert np.isfinite(expected.rows[:, -1]).all() and np.any(expected.run.learner.theta)
    actual, expected = jax.tree.map(get_numbers, (actual, expected))
    chex.assert_trees_all_close(actual, expected, rtol=2e-3, atol=2e-4)


def get_numbers(x):
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.float64(jax.random.key_data(x) if is_key else x)


def assert_kernel_equals_xla_loop(agent, env, **options):
    driver = engines.get_batch_driver("kernel", jax.default_backend())
    assert_driver_equals_xla_loop(driver, Setup(agent=agent, env=env), **options)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("agent_class", [agents.SEGAC, agents.STAC, agents.RAC, agents.INAC])
def test_kernel_equals_xla_loop_for_each_agent_and_task(agent_class, task):
    env, feature_map = TASKS[task]
    options = STEPS if agent_class in (agents.STAC, agents.INAC) else EPISODES
    assert_kernel_equals_xla_loop(agent_class(features=feature_map), env, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"policy": policy} for policy in POLICIES),
        {"learn_std": True, "gradient": "natural"},
        {"critic_schedule": lambda steps: 0.99**steps, "discount": 1, "average_reward_lr": 0.1},
    ],
    ids=lambda options: type(options.get("policy")).__name__ + "-" + next(iter(options)),
)
def test_kernel_equals_xla_loop_for_each_option(options):
    assert_kernel_equals_xla_loop(agents.SEGAC(features=FOURIER, **options), PUDDLE_WORLD, **STEPS)


@pytest.mark.slow
def test_split_xla_loop_of_gpu_equals_xla_loop():
    setup = Setup(agent=agents.SEGAC(), env=PUDDLE_WORLD)
    driver = engines.get_batch_driver("xla", "gpu")
    assert_driver_equals_xla_loop(driver, setup, episodes=30, eval_every=7, eval_episodes=2)


@pytest.mark.slow
@pytest.mark.parametrize("env, is_split", [(Drift(), True), (SortingDrift(), False)])
def test_train_on_gpu_splits_the_step_if_it_can(monkeypatch, env, is_split):
    def train_seeds(agent, keys):
        return jax.vmap(lambda key: jaxac.train(key, agent, env, steps=77, eval_every=40))(keys)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    agent = jax.tree.map(lambda x: jnp.full(2, x), agents.SEGAC(features=FOURIER))
    keys = jax.random.split(jax.random.key(0), 3)
    traced = jax.jit(jax.vmap(train_seeds, (0, None))).trace(agent, keys)
    assert ("length=256" in str(traced.jaxpr)) == is_split
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("budget", [EPISODES, mark_slow(STEPS)], ids=["episodes", "steps"])
def test_kernel_sweep_equals_xla_sweep(budget):
    grid = {"actor_lr": [1e-3, 1e-2], "epsilon": [0.01, 0.5], "max_move": [0.025, 0.05]}
    actual, expected = (
        jaxac.sweep(agents.SEGAC(), PUDDLE_WORLD, grid, seeds=3, engine=engine, width=20, **budget)
        for engine in ("kernel", "xla")
    )
    assert (actual.attrs["engine"], expected.attrs["engine"]) == ("kernel", "xla")
    assert len(np.unique(expected["td_error"][..., -1])) > 12
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "budget",
    [
        {"episodes": 300, "eval_every": 130, "record_every": 1},
        {"episodes": 301, "eval_every": 9, "record_every": 2},
        {"steps": 1025, "eval_every": 3, "record_every": 1},
        {"steps": 512, "eval_every": 256, "record_every": 3},
    ],
)
def test_kernel_curves_match_numpy_windows(budget):
    options = {"seeds": 3, "eval_env": ActionRewardEnv(), "engine": "kernel"}
    results = jaxac.sweep(DiagnosticAgent(), Counter(), **options, **budget)
    for seed in range(3):
        _, expected = compute_expected_curves(seed, **budget)
        actual = {name: results[name].values[seed] for name in expected}
        chex.assert_trees_all_close(actual, expected, rtol=1e-6)


@pytest.mark.slow
def test_kernel_reports_divergence_of_one_setting():
    actual, expected = (
        jaxac.sweep(
            agents.SEGAC(), PUDDLE_WORLD, {"critic_lr": [0.05, 1e6]}, seeds=10, engine=x, **EPISODES
        )
        for x in ("kernel", "xla")
    )
    np.testing.assert_array_equal(actual["diverged"], [[False] * 10, [True] * 10])
    np.testing.assert_allclose(actual["episode_return"][0], expected["episode_return"][0], 1e-3)
    assert actual["episode_return"][1].isnull().any()


@pytest.mark.parametrize(
    "agent, env, message",
    [
        (agents.SEGAC(), SortingDrift(), "SEGAC on SortingDrift: .* primitive sort"),
        (agents.SEGAC(), envs.CartPole(), "vectors of size 10,000"),
        (agents.RLSEGAC(), PUDDLE_WORLD, r"111,\d+ scalars"),
    ],
)
def test_kernel_names_what_it_cannot_run(agent, env, message):
    with pytest.raises(ValueError, match=message):
        jaxac.sweep(agent, env, seeds=2, episodes=1, engine="kernel")


def test_kernel_refuses_float64(float64):
    with pytest.raises(ValueError, match=r"dtype \w+64"):
        jaxac.sweep(agents.SEGAC(), PUDDLE_WORLD, seeds=2, episodes=1, engine="kernel")


def test_auto_uses_kernel_only_on_verified_generation(monkeypatch):
    def resolve(requested, capability, env=PUDDLE_WORLD):
        device = SimpleNamespace(platform="gpu", compute_capability=capability, device_kind="card")
        setup = Setup(agent=agents.SEGAC(), env=env)
        return engines.resolve_engine(requested, device, setup, make_budget(13, episodes=1))

    monkeypatch.setattr(engines, "VERIFIED_COMPUTE_CAPABILITIES", {"9.0"})
    assert [resolve("auto", x) for x in ("8.0", "9.0", "10.0")] == ["xla", "kernel", "xla"]
    assert resolve("auto", "9.0", SortingDrift()) == resolve("xla", "9.0") == "xla"
    assert resolve("kernel", "10.0") == "kernel"
    for capability in "8.0", "gfx942":
        with pytest.raises(ValueError, match=r"compute capability 9\.0 or more.* card"):
            resolve("kernel", capability)
