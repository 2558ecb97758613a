"""Every run has a score or is flagged, and its counts and sums are right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import Box, agents, envs
from jaxac.sweeps.planning import windows
from jaxac.training import api
from jaxac.training.budget import make_budget
from jaxac.training.state import Keys, Setup, start_run
from tests.marks import mark_slow
from tests.sweeps.helpers import run_sweep

KEY = jax.random.key(0)


class ScriptedAgent(jaxac.Agent):
    """Acts with its step count. Its state also holds `initial`, and `later` after a step."""

    initial: jax.Array = 0.0
    later: jax.Array = 0.0
    evaluation_action: jax.Array = 0.0

    def init(self, key, env):
        return jnp.zeros(1), jnp.full(2, self.initial, float)

    def mean_action(self, state, obs):
        return jnp.full(1, self.evaluation_action, float)

    def noise(self, key, state, shape=()):
        return jnp.zeros(shape)

    def explore(self, noise, state, obs):
        return state[0] / 1024

    def learn(self, key, state, step):
        return (state[0] + 1, state[1].at[0].set(self.later)), {}


class ScriptedEnv(jaxac.Env):
    """Until the agent's `stuck_after`-th step, an episode takes 3 steps and ends with `bonus`."""

    max_steps: int = 10
    reward: jax.Array = 0.0
    bonus: float = 0.0
    stuck_after: float = 0.0
    observation_space = action_space = Box(-1, 1)

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, key, time, action):
        terminated = (time == 2) & (1024 * action[0] < self.stuck_after)
        return time + 1, jnp.zeros(1), self.reward + self.bonus * terminated, terminated


def train_in_short_windows(agent=None, eval_reward=0.0, **env_options):
    options = {"steps": 12, "eval_every": 2, "eval_env": ScriptedEnv(reward=eval_reward)}
    return jaxac.train(KEY, agent or ScriptedAgent(), ScriptedEnv(**env_options), **options)[1]


@pytest.mark.parametrize(
    "env_options, lengths, returns",
    [
        ({"reward": -1.0}, [10] * 6, [-10] * 6),
        ({"reward": 1.0}, [2, 4, 6, 8, 10, 10], [2, 4, 6, 8, 10, 10]),
        ({"reward": -1.0, "stuck_after": 3}, [10, 3, 3, 5, 7, 9], [-10, -3, -3, -5, -7, -9]),
        ({"bonus": 9, "stuck_after": 3}, [2, 3, 3, 5, 7, 9], [0, 9, 9, 0, 0, 0]),
        ({"bonus": 9, "stuck_after": 99}, [2, 3, 3, 3, 3, 3], [0, 9, 9, 9, 9, 9]),
        ({"bonus": -9, "stuck_after": 3}, [2, 3, 3, 3, 3, 3], [0, -9, -9, -9, -9, -9]),
        mark_slow({"reward": -1.0, "max_steps": 99}, range(2, 14, 2), range(-2, -14, -2)),
    ],
    ids=["stuck", "positive", "later", "sparse-stuck", "sparse-healthy", "penalty", "long"],
)
def test_window_without_episode_end_reports_an_episode(env_options, lengths, returns):
    metrics = train_in_short_windows(**env_options)
    np.testing.assert_allclose(metrics["episode_length"], lengths, rtol=1e-6)
    np.testing.assert_allclose(metrics["episode_return"], returns, rtol=1e-6)


@pytest.mark.slow
def test_short_windows_agree_with_long_windows_on_stuck_runs():
    short, long = (
        run_sweep(agents.SEGAC(actor_lr=0), envs.PuddleWorld(), seeds=30, steps=4100, **options)
        for options in ({"eval_every": 200, "eval_episodes": 1}, {})
    )
    assert short["episode_length"].notnull().all()
    for name in "episode_length", "episode_return":
        actual, expected = (x[name].isel(step=-1).mean().item() for x in (short, long))
        assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    "agent, eval_reward",
    [
        (ScriptedAgent(), np.nan),
        (ScriptedAgent(), -np.inf),
        (ScriptedAgent(evaluation_action=np.nan), 0.0),  # The reward does not depend on it.
    ],
)
def test_non_finite_evaluation_marks_run_as_diverged(agent, eval_reward):
    metrics = train_in_short_windows(agent, eval_reward)
    assert metrics["diverged"] and metrics["total_steps"] == 2
    assert np.isnan(metrics["eval_return"]).all()


@pytest.mark.parametrize(
    "initial, later, is_diverged",
    [
        (-np.inf, 0.0, False),
        (0.0, -np.inf, False),
        (np.inf, np.inf, False),
        (np.nan, 0.0, False),
        (0.0, np.nan, True),
        (0.0, np.inf, True),
        (-np.inf, np.nan, True),
        (np.inf, np.nan, True),
    ],
)
def test_placeholders_in_state_are_not_divergence(initial, later, is_diverged):
    agent = ScriptedAgent(initial=initial, later=later)
    assert train_in_short_windows(agent)["diverged"] == is_diverged


def run_scripted_sweep(agent=None, eval_reward=0.0, **options):
    env, eval_env = ScriptedEnv(reward=-1.0, stuck_after=40), ScriptedEnv(reward=eval_reward)
    return run_sweep(agent or ScriptedAgent(), env, seeds=1, eval_env=eval_env, **options)


@pytest.mark.parametrize("width", [1, mark_slow(2)])
def test_sweep_flags_failed_evaluation_and_not_placeholders(width):
    agent, options = ScriptedAgent(initial=np.inf), {"steps": 12, "eval_every": 2, "width": width}
    assert not run_scripted_sweep(agent, **options)["diverged"].any()
    assert run_scripted_sweep(agent, np.nan, **options)["diverged"].all()


def test_short_windows_and_placeholders_survive_interruption(tmp_path, step_counter):
    agent, options = ScriptedAgent(initial=np.nan), {"steps": 100, "eval_every": 1}
    expected = run_scripted_sweep(agent, **options)
    step_counter.count, step_counter.limit = 0, 40
    with pytest.raises(KeyboardInterrupt):
        run_scripted_sweep(agent, out=tmp_path, checkpoint_seconds=1e-9, **options)
    step_counter.limit = np.inf
    xr.testing.assert_identical(run_scripted_sweep(agent, out=tmp_path, **options), expected)
    assert step_counter.count == 100


def test_record_every_keeps_every_evaluation():
    results = run_scripted_sweep(episodes=52, eval_every=25, record_every=10)
    assert results["episode"].values.tolist() == [10, 20, 25, 30, 40, 50, 52]
    assert results["eval_return"].dropna("episode")["episode"].values.tolist() == [25, 50, 52]


def test_saved_sweep_without_evaluation_rows_keeps_its_axis(tmp_path, monkeypatch):
    options = {"episodes": 52, "eval_every": 25, "record_every": 10, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(
            windows, "make_budget", lambda *x, **y: make_budget(*x, **y).add_extra_rows(10)
        )
        saved = run_scripted_sweep(**options)
    assert saved["episode"].values.tolist() == [10, 20, 30, 40, 50, 52]
    xr.testing.assert_identical(run_scripted_sweep(**options), saved)


@pytest.mark.slow
def test_return_of_long_episode_is_accurate():
    """An uncompensated float32 sum of these rewards is 2% too low."""
    env = ScriptedEnv(max_steps=2 * 10**6, reward=0.1)
    with jax.default_device("cpu"):
        _, metrics = jaxac.train(
            KEY, ScriptedAgent(), env, episodes=1, eval_every=1, eval_episodes=1
        )
    np.testing.assert_allclose([metrics["episode_return"], metrics["eval_return"]], 2e5, rtol=1e-6)


@pytest.mark.parametrize(
    "lengths, unfinished_length",
    [([1_100_000_001] * 2, 0), ([2**31 - 1, 2**31 - 1, 1], 0), ([2_000_000_001] * 4, 10**9)],
)
def test_total_steps_is_exact_beyond_32_bits(lengths, unfinished_length):
    total = sum(lengths) + unfinished_length
    run = start_run(Keys.from_key(KEY), Setup(agent=ScriptedAgent(), env=ScriptedEnv()))
    run = run._replace(
        step_count=jnp.uint32(total % 2**32),
        diverged=jnp.bool_(unfinished_length > 0),
        episode=run.episode._replace(length=jnp.int32(unfinished_length or lengths[-1])),
    )
    words = api._count_overflows(run, np.float32([*lengths, np.nan])), run.step_count
    assert api._combine_words(*words) == total
    assert float(jax.jit(api._combine_words)(*words)) == pytest.approx(total, rel=2e-7)


@pytest.mark.slow
def test_budget_that_could_exceed_32_bits_gives_int64_total():
    env = ScriptedEnv(max_steps=2 * 10**9, stuck_after=99)
    total = jaxac.train(KEY, ScriptedAgent(), env, episodes=2)[1]["total_steps"]
    assert total == 6 and total.dtype == np.int64


@pytest.mark.parametrize("flag", ["jax_debug_nans", mark_slow("jax_debug_infs")])
def test_debug_flags_pass_healthy_runs_and_raise_on_divergence(flag):
    def run_training(agent):
        return jaxac.train(KEY, agent, ScriptedEnv(), episodes=3, eval_every=2)[1]

    def run_episode_sweep(agent):
        return run_scripted_sweep(agent, episodes=3, eval_every=2).isel(seed=0)

    jax.config.update(flag, True)  # A sweep's threads do not inherit a context.
    try:
        for run in run_training, run_episode_sweep:
            curve = np.asarray(run(ScriptedAgent(initial=-np.inf))["eval_return"])
            np.testing.assert_array_equal(curve, [np.nan, 0, 0])
            with pytest.raises(FloatingPointError, match="a run diverged"):
                run(ScriptedAgent(later=np.nan))
    finally:
        jax.config.update(flag, False)


@pytest.mark.slow
def test_debug_nans_passes_update_during_warmup():
    agent, obs = agents.DDPG(hidden=(4,), batch_size=4, warmup_steps=9), jnp.ones(3)
    state = agent.init(KEY, envs.Pendulum())
    step = jaxac.Transition(obs, jnp.ones(1), 1.0, obs, False, False)
    with jax.debug_nans(True):
        assert np.isnan(np.asarray(agent.update(KEY, state, step)[1]["critic_loss"]))
        with pytest.raises(FloatingPointError, match=r"DDPG\.update"):
            agent.update(KEY, state._replace(steps=jnp.int32(99)), step._replace(reward=np.nan))
