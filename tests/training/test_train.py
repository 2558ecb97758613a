import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxac
from jaxac import Box, agents, envs
from jaxac.training.budget import make_budget
from tests.marks import mark_slow
from tests.probes import Constant, Counter, Recorder, Target

KEY = jax.random.key(0)
PUDDLE_WORLD = envs.PuddleWorld()


def record_transitions(env=None, **budget):
    (count, log), metrics = jaxac.train(KEY, Recorder(), env or Counter(), **budget)
    return jax.tree.map(lambda x: np.array(x[:count]), log), metrics


def test_transitions_hold_final_observation_and_each_reset_uses_new_key():
    log, metrics = record_transitions(episodes=150)
    is_last_step = log.terminated | log.truncated
    np.testing.assert_array_equal(log.next_obs, log.obs + np.array([0, 1]))
    np.testing.assert_array_equal(
        log.obs[1:][~is_last_step[:-1]], log.next_obs[:-1][~is_last_step[:-1]]
    )
    starts, lengths = log.next_obs[is_last_step].T
    assert len(set(starts)) == 150 and is_last_step[-1]
    np.testing.assert_array_equal(log.terminated[is_last_step], starts % 2 == 1)
    np.testing.assert_array_equal(log.truncated[is_last_step], starts % 2 == 0)
    np.testing.assert_array_equal(lengths, 3 - starts % 2)
    np.testing.assert_array_equal(metrics["episode_length"], lengths)
    np.testing.assert_array_equal(metrics["episode_return"], lengths * (lengths + 1) / 2)
    assert metrics["total_steps"] == len(is_last_step)
    assert len(set(log.action[:, 0])) == len(is_last_step)


def test_termination_takes_precedence_over_truncation():
    log, _ = record_transitions(Constant(absorb_after=5), episodes=2)
    assert (log.terminated.sum(), log.truncated.sum()) == (2, 0)


def test_agent_receives_raw_action_and_env_receives_clipped_scaled_action():
    log, _ = record_transitions(Target(), episodes=50)
    assert abs(log.action).max() > 3
    error = np.clip(log.action, -1, 1) - [0.5, -0.5]
    np.testing.assert_allclose(log.reward, -(error**2).sum(1), atol=1e-5)


@pytest.mark.slow
def test_step_budget_averages_over_windows():
    log, metrics = record_transitions(steps=530, eval_every=200)
    assert len(log.reward) == metrics["total_steps"] == 530
    ends = np.flatnonzero(log.terminated | log.truncated)
    expected = [log.next_obs[ends[ends // 200 == i], 1].mean() for i in range(3)]
    np.testing.assert_allclose(metrics["episode_length"], expected, rtol=1e-6)
    assert np.isfinite(metrics["eval_return"]).all()


@given(st.integers(1, 2 * 10**9), st.integers(1, 5000))
def test_default_windows_cover_budget_and_hold_one_episode(steps, max_steps):
    ends = make_budget(max_steps, steps=steps).compute_row_ends()
    assert ends[-1] == steps
    assert np.diff(ends, prepend=0).min() >= min(max_steps, steps)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [mark_slow({"episodes": 200}), {"steps": 590}])
def test_evaluation_does_not_change_random_stream(budget):
    unevaluated, evaluated = (
        record_transitions(**budget)[0],
        record_transitions(**budget, eval_every=7)[0],
    )
    chex.assert_trees_all_equal(unevaluated, evaluated)


def test_evaluation_uses_mean_action_and_eval_env_at_multiples_and_end():
    options = {"episodes": 5, "eval_every": 2, "eval_env": Constant(max_steps=7)}
    _, metrics = record_transitions(Constant(), **options)
    np.testing.assert_array_equal(metrics["eval_return"], [np.nan, 7, np.nan, 7, 7])
    state = Recorder().init(KEY, Target())
    returns = jaxac.evaluate(KEY, Recorder(), state, Target(), episodes=3)
    np.testing.assert_allclose(returns, [-0.5] * 3, rtol=1e-6)


def train_grid(keys, rates, **budget):
    def train_agent(key, rate):
        return jaxac.train(key, agents.SEGAC(critic_lr=rate), PUDDLE_WORLD, **budget)

    return jax.vmap(jax.vmap(train_agent, (0, None)), (None, 0))(keys, rates)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"episodes": 3}, mark_slow({"steps": 300, "eval_every": 100})])
def test_settings_and_seeds_are_one_program_without_host_calls(budget, compilations):
    keys, rates = jax.random.split(KEY, 3), jnp.array([0.01, 0.1])
    other_rates, program = rates / 2, jax.jit(functools.partial(train_grid, **budget))
    compilations.clear()
    _, metrics = program(keys, rates)
    program(keys, other_rates)
    assert len(compilations) == 1
    assert "callback" not in program.lower(keys, rates).as_text()
    assert metrics["episode_length"].shape == (2, 3, 3)
    _, single = jaxac.train(keys[2], agents.SEGAC(critic_lr=0.1), PUDDLE_WORLD, **budget)
    np.testing.assert_array_equal(metrics["episode_length"][1, 2], single["episode_length"])


def test_other_values_compile_nothing(compilations):
    jaxac.train(KEY, agents.SEGAC(), PUDDLE_WORLD, episodes=2)
    agent, env = (
        agents.SEGAC(actor_lr=np.float32(0.1), discount=1),
        PUDDLE_WORLD.replace(puddle_cost=3),
    )
    compilations.clear()
    jaxac.train(KEY, agent, env, episodes=2)
    assert not compilations


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerator_program_is_batched_with_full_precision_products(platform):
    program = jax.jit(
        jax.vmap(lambda k: jaxac.train(k, agents.RLSEGAC(), PUDDLE_WORLD, episodes=2))
    )
    text = jax.export.export(program, platforms=[platform])(jax.random.split(KEY, 5)).mlir_module()
    products = [line for line in text.splitlines() if "dot_general" in line and "tensor<" in line]
    assert any("5x304x304" in line for line in products)
    assert all("HIGHEST" in line for line in products)
    assert "xla_cpu" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, budget",
    [(agents.RLSTAC, {"steps": 300}), (agents.STAC, {"episodes": 2, "eval_every": 1})],
)
def test_training_gradient_matches_central_differences(float64, family, budget):
    def compute_score(rate):
        env = PUDDLE_WORLD.replace(max_steps=150)
        _, metrics = jaxac.train(KEY, family(actor_lr=rate), env, **budget)
        return sum(metrics[name].sum() for name in metrics if name.endswith("return"))

    expected = float(compute_score(0.001 + 1e-9) - compute_score(0.001 - 1e-9)) / 2e-9
    assert abs(expected) > 1
    assert float(jax.grad(compute_score)(0.001)) == pytest.approx(expected, rel=1e-4)


def test_diverged_run_is_flagged_and_stops_recording():
    _, metrics = train_grid(jax.random.split(KEY, 1), jnp.array([0.05, 50]), episodes=4)
    assert metrics["diverged"].tolist() == [[False], [True]]
    assert np.isfinite(metrics["episode_return"][0]).all()
    assert np.isnan(metrics["episode_length"][1]).all()
    assert metrics["total_steps"][1] < 1000


@pytest.mark.slow
@pytest.mark.parametrize("agent, env", [(agents.SEGAC(), PUDDLE_WORLD), (Recorder(), Counter())])
def test_no_key_is_reused(agent, env):
    with jax.debug_key_reuse(True):
        _, metrics = jaxac.train(jax.random.key(3), agent, env, episodes=3, eval_every=2)
    assert not metrics["diverged"]


@pytest.mark.slow
def test_raw_key_equals_typed_key():
    raw, typed = (
        jaxac.train(key, agents.SEGAC(), PUDDLE_WORLD, episodes=2)[1]["episode_return"]
        for key in (jax.random.PRNGKey(0), KEY)
    )
    np.testing.assert_array_equal(raw, typed)


class UnboundedObservationEnv(Constant):
    observation_space = Box(-np.inf, np.inf)


class UnboundedActionEnv(Constant):
    action_space = Box(0, np.inf)


class MismatchedTestTaskEnv(Constant):
    test_task = PUDDLE_WORLD


class IntegerResetEnv(Constant):
    def reset(self, key):
        return jnp.int32(0), jnp.array([0])


class FiveValueEnv(Constant):
    def step(self, key, t, action):
        return *super().step(key, t, action), {}


class ChangingStateEnv(Constant):
    def step(self, key, t, action):
        return t + action, *super().step(key, t, action)[1:]


class VectorRewardEnv(Constant):
    def step(self, key, t, action):
        return t, jnp.array([0.5]), action, False


@pytest.mark.parametrize(
    "change, message",
    [
        ({"key": 0}, "one random key"),
        ({"key": jax.random.split(KEY)}, "one random key"),
        ({"agent": agents.SEGAC}, r"did you mean SEGAC\(\)"),
        ({"agent": PUDDLE_WORLD}, "agent must be of type Agent"),
        ({"env": "puddle"}, "env must be of type Env"),
        ({"agent": agents.SEGAC(actor_lr=[1, 2])}, "agent.actor_lr must be one number"),
        ({"episodes": None}, "exactly one of episodes and steps"),
        ({"steps": 5}, "exactly one of episodes and steps"),
        ({"episodes": 0}, "episodes must be a whole number"),
        ({"episodes": None, "steps": 3e9}, "steps must be a whole number in"),
        ({"eval_every": 0.5}, "eval_every must be a whole number"),
        ({"eval_env": PUDDLE_WORLD}, "without eval_every"),
        ({"eval_env": envs.MountainCar(), "eval_every": 1}, "sizes"),
        ({"env": Constant(max_steps=2**31)}, "max_steps must be at most 2,147,483,647"),
        ({"env": MismatchedTestTaskEnv()}, r"env.test_task must have .* \(1, 1\), not \(2, 2\)"),
        ({"env": IntegerResetEnv()}, "reset returns int32, and step returns float32"),
        ({"env": UnboundedObservationEnv()}, "finite observation bounds"),
        ({"env": UnboundedActionEnv()}, r"UnboundedActionEnv\.action_space must have finite"),
        ({"env": FiveValueEnv()}, r"step must return \(state, .*\), not 5 values"),
        ({"env": ChangingStateEnv()}, r"dtypes of reset's state, int32\[\], not float32\[1\]"),
        ({"env": VectorRewardEnv()}, r"reward must be an array of shape \(\), not \(1,\)"),
    ],
)
def test_invalid_argument_error_names_the_cause(change, message):
    arguments = {"key": KEY, "agent": agents.SEGAC(), "env": PUDDLE_WORLD, "episodes": 3} | change
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.train(**arguments)
