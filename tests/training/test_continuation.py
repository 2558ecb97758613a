"""`train(state=)`, and saving an agent with its buffer."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import Trained, agents, envs
from jaxac.replay import Buffer
from tests.agents.test_every_agent import FAMILIES
from tests.marks import mark_slow
from tests.probes import Constant, Counter, DiagnosticAgent, Recorder

KEY, NEXT_KEY = jax.random.key(0), jax.random.key(1)
SMALL_OPTIONS = {"hidden": (), "warmup_steps": 5, "batch_size": 2, "buffer_size": 40}
DDPG = agents.DDPG(**SMALL_OPTIONS, refill_steps=15)


class BufferedAgent(Recorder):
    """Stores each step's number and key."""

    capacity: int = 6

    def init(self, key, env):
        return {"count": 0, "key": key, "buffer": Buffer.empty((0, key), self.capacity)}

    def mean_action(self, state, obs):
        return jnp.zeros(1)

    def explore(self, key, state, obs):
        return jnp.zeros(1)

    def learn(self, key, state, step):
        count = state["count"] + 1
        return {"count": count, "key": key, "buffer": state["buffer"].add((count, key))}, {}


def list_step_numbers(state):
    buffer = state["buffer"]
    return buffer.latest(int(buffer.size))[0][0].tolist()[::-1]


def test_counters_and_fits_continue_and_metrics_cover_only_the_new_steps():
    state, _ = jaxac.train(KEY, DiagnosticAgent(), Constant(), steps=10, window_size=4)
    state, metrics = jaxac.train(
        NEXT_KEY, DiagnosticAgent(), Constant(), steps=10, window_size=4, state=state
    )
    assert (state.step_count, state.fit_count, metrics["total_steps"]) == (20, 2, 10)
    assert metrics["step_number"].tolist() == [12.5, 16.5, 19.5]
    np.testing.assert_array_equal(metrics["fit_step"], [14, np.nan, np.nan])


@pytest.mark.parametrize("capacity, expected", [(6, 7), (3, 10), mark_slow(20, 5)])
def test_buffer_continues_with_its_newest_records_at_any_capacity(capacity, expected):
    state, _ = jaxac.train(KEY, BufferedAgent(), Constant(), steps=10)
    agent = BufferedAgent(capacity=capacity)
    state, _ = jaxac.train(NEXT_KEY, agent, Constant(), steps=2, state=state)
    assert list_step_numbers(state) == list(range(expected, 13))


@pytest.mark.parametrize("step_count", [mark_slow(0), mark_slow(4), mark_slow(6), 10])
def test_saved_buffer_loads_with_its_records_in_order(tmp_path, step_count):
    agent, env = BufferedAgent(), Constant()
    state = (
        jaxac.train(KEY, agent, env, steps=step_count)[0] if step_count else agent.init(KEY, env)
    )
    Trained(agent, state, env).save(tmp_path / "agent", include_buffer=True)
    loaded = Trained.load(tmp_path / "agent", like=agent).state
    assert list_step_numbers(loaded) == list(range(1, step_count + 1))[-6:]
    keys = [x["buffer"].latest(min(step_count, 6))[0][1] for x in (state, loaded)]
    np.testing.assert_array_equal(*map(jax.random.key_data, keys))


@pytest.mark.slow
def test_agent_saved_with_its_buffer_continues_as_if_it_had_stayed_in_memory(tmp_path):
    state, _ = jaxac.train(KEY, DDPG, env := Counter(), steps=60)
    expected, metrics = jaxac.train(NEXT_KEY, DDPG, env, steps=30, window_size=1, state=state)
    assert np.isfinite(metrics["critic_loss"]).all()

    Trained(DDPG, state, env).save(tmp_path / "full", include_buffer=True)
    state = Trained.load(tmp_path / "full").state
    actual, _ = jaxac.train(NEXT_KEY, DDPG, env, steps=30, window_size=1, state=state)
    chex.assert_trees_all_equal(actual._replace(buffer=None), expected._replace(buffer=None))

    Trained(DDPG, state, env).save(tmp_path / "empty")
    state = Trained.load(tmp_path / "empty").state
    _, metrics = jaxac.train(NEXT_KEY, DDPG, env, steps=30, window_size=1, state=state)
    assert np.isfinite(metrics["critic_loss"]).tolist() == [False] * 14 + [True] * 16


@pytest.mark.slow
def test_schedule_continues_and_trace_of_the_unfinished_episode_is_cleared():
    env, schedule = envs.PuddleWorld(), optax.piecewise_constant_schedule(0.01, {10: 0.0})
    agent = agents.SEGAC(actor_lr=schedule)
    state, _ = jaxac.train(KEY, agent, env, steps=10)
    assert state.theta.any() and state.trace.any()
    continued, _ = jaxac.train(NEXT_KEY, agent, env, steps=10, state=state)
    np.testing.assert_array_equal(continued.theta, state.theta)
    assert continued.steps == 20 and (continued.xi != state.xi).any()
    cleared = state._replace(trace=np.zeros(state.trace.shape))  # As a float64 array.
    chex.assert_trees_all_equal(
        jaxac.train(NEXT_KEY, agent, env, steps=10, state=cleared)[0], continued
    )
    # A schedule that is added for fine-tuning starts at its first step.
    assert jaxac.train(KEY, agent, env, steps=10, state=state._replace(steps=None))[0].steps == 10


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.RLSEGAC, agents.NFAC, agents.SAC, agents.DENFAC])
def test_agent_fine_tunes_on_a_task_with_longer_episodes(family):
    options = {"hidden": (4,), "warmup_steps": 5, "iterations": 1, "buffer_size": 99}
    agent = family(**{k: x for k, x in options.items() if k in family.field_specs})
    state = agent.init(KEY, envs.Pendulum(max_steps=10))
    new_state, metrics = jaxac.train(
        KEY, agent, envs.Pendulum(max_steps=20), episodes=2, state=state
    )
    actions = [agent.mean_action(x, jnp.ones(3)) for x in (state, new_state)]
    assert actions[0] != actions[1] and not metrics["diverged"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_agent_accepts_its_own_state(family):
    def adapt(agent, env):
        state = agent.init(KEY, env)
        return state, jaxac.training.continuation.adapt_state(agent, env, state)

    states = jax.eval_shape(adapt, family(), envs.Pendulum())
    chex.assert_trees_all_equal_shapes_and_dtypes(*states)


@pytest.mark.slow
def test_vmap_over_states_equals_separate_calls_and_gradient_matches_finite_differences():
    agent, env = agents.STAC(), envs.Pendulum(max_steps=10)
    state = agent.init(KEY, env)

    def compute_return(offset):
        start = state._replace(theta=state.theta + offset)
        return jaxac.train(KEY, agent, env, episodes=2, state=start)[1]["episode_return"][-1]

    offsets = jnp.array([-0.002, 0.002])
    returns = jax.vmap(compute_return)(offsets)
    np.testing.assert_allclose(returns, [compute_return(x) for x in offsets], rtol=1e-6)
    assert jax.grad(compute_return)(0.0) == pytest.approx(np.diff(returns)[0] / 0.004, rel=0.05)


def test_wrong_state_is_rejected_with_its_cause():
    env = envs.Pendulum()
    state = jax.eval_shape(DDPG.init, KEY, env)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state)
    batch = jax.tree.map(lambda x: np.stack([x, x]), state)
    for agent, task, given, error, message in [
        (DDPG, env, (state, {}), TypeError, "must be a DDPGState.*got a tuple"),
        (DDPG, env, Trained(DDPG, state, env), TypeError, "Trained.state"),
        (agents.SEGAC(), env, state, TypeError, "must be a LinearState"),
        (DDPG, envs.MountainCar(), state, ValueError, "observation size 3"),
        (DDPG.replace(critics=2), env, state, ValueError, r"state\.critic\.weights.* is absent"),
        (DDPG, env, batch, ValueError, "use jax.vmap"),
    ]:
        with pytest.raises(error, match=message):
            jaxac.train(KEY, agent, task, steps=5, state=given)


@pytest.mark.parametrize("options", [{"episodes": 5}, {"steps": 5, "eval_every": 5}])
def test_window_size_requires_steps_without_evaluation(options):
    with pytest.raises(ValueError, match="window_size=2 requires steps"):
        jaxac.train(KEY, DiagnosticAgent(), Constant(), window_size=2, **options)
