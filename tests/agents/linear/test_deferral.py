import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs, features
from jaxac.backend.low_rank import DeferredMatrix, apply_deferred_updates
from jaxac.sweeps.storage import checkpoints
from jaxac.training import drivers
from jaxac.training.budget import make_budget
from jaxac.training.loop import Loop
from jaxac.training.state import Keys, Setup, start_run
from tests.marks import mark_slow

KEY = jax.random.key(0)
OPTIONS = {"features": features.RBF(per_dimension=7), "p0": 2.0}  # P has 147 rows, padded to 160.
ENV = envs.PuddleWorld(max_steps=13, goal_distance=1.3)  # Its episode lengths vary.
BUDGET = make_budget(13, episodes=40, eval_every=17, eval_episodes=1)


class EagerRLSEGAC(agents.RLSEGAC):
    """A subclass updates the array P at every step, and may read it."""

    def learn(self, key, state, step):
        state, diagnostics = super().learn(key, state, step)
        return state, diagnostics | {"p_trace": jnp.trace(state.memory)}


def make_loop(family, key, step_limit=None):
    setup = Setup(agent=family(**OPTIONS), env=ENV)
    return Loop(Keys.from_key(key), setup, BUDGET, BUDGET.total, pause_step=step_limit)


def start_carries(family):
    def start_carry(key):
        loop = make_loop(family, key)
        run = start_run(loop.keys, loop.setup)
        return loop.make_carry(run, loop.make_window(run), BUDGET.row_count)

    return jax.jit(jax.vmap(start_carry))(jax.random.split(KEY, 3))


@functools.partial(jax.jit, static_argnums=(0, 1))
def advance_runs(family, is_vectorized, carries, step_count):
    def advance_run(pair):
        key, carry = pair
        driver = drivers.run_in_scans if is_vectorized else drivers.run_sequentially
        return driver(make_loop(family, key, carry.run.step_count + step_count), carry)

    pairs = jax.random.split(KEY, 3), carries
    return jax.vmap(advance_run)(pairs) if is_vectorized else jax.lax.map(advance_run, pairs)


def get_states(carries):
    return apply_deferred_updates(carries.run.agent_state)


def test_only_built_in_agents_with_large_matrices_defer():
    def is_deferred(agent):
        state = jax.eval_shape(lambda: agent.defer_updates(agent.init(KEY, ENV)))
        return isinstance(state.memory, DeferredMatrix)

    assert is_deferred(agents.RLSEGAC(**OPTIONS)) and is_deferred(agents.RLSTAC(**OPTIONS))
    assert not is_deferred(EagerRLSEGAC(**OPTIONS))
    assert not is_deferred(agents.RLSEGAC(features=features.RBF(per_dimension=3)))


@pytest.mark.slow
def test_train_and_sweep_return_current_matrix(float64):
    agent = agents.RLSEGAC(**OPTIONS)
    expected, _ = jaxac.train(KEY, EagerRLSEGAC(**OPTIONS), ENV, steps=75)
    results = jaxac.sweep(agent, ENV, seeds=[0], steps=75, keep_states=True, progress=False)
    chex.assert_trees_all_close(jaxac.train(KEY, agent, ENV, steps=75)[0], expected, atol=1e-9)
    np.testing.assert_allclose(
        results["state.memory"].values.ravel(), expected.memory.ravel(), atol=1e-9
    )


@pytest.mark.parametrize("is_vectorized", [False, mark_slow(True)])
def test_pauses_do_not_change_runs(is_vectorized):
    advance = functools.partial(advance_runs, agents.RLSEGAC, is_vectorized)
    paused = jax.tree.map(np.asarray, start_carries(agents.RLSEGAC))
    expected = advance(paused, 1000)
    for step_count in 5, 27, 41, 1000:
        paused = advance(jax.tree.map(np.asarray, paused), step_count)
    assert len(np.unique(expected.run.step_count)) > 1 and expected.run.step_count.min() > 100
    # A batch's loop is unrolled twice, and the two copies of the step may round differently.
    tolerance = {"rtol": 1e-3 * is_vectorized, "atol": 1e-4 * is_vectorized}
    chex.assert_trees_all_close(get_states(paused), get_states(expected), **tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.RLSEGAC, EagerRLSEGAC])
def test_batch_resumes_from_either_checkpoint_layout(float64, family):
    slots, initial = np.arange(3), start_carries(agents.RLSEGAC)
    paused = advance_runs(family, False, start_carries(family), 45)
    saved = checkpoints.get_checkpoint(paused.run, paused.window, slots)
    assert ("run.state.memory" in saved) == (family is EagerRLSEGAC)
    run, window = checkpoints.insert_checkpoint(initial.run, initial.window, slots, saved)
    resumed = initial._replace(run=run, window=window, next_evaluation=paused.next_evaluation)
    actual = advance_runs(agents.RLSEGAC, True, resumed, 1000)
    expected = advance_runs(EagerRLSEGAC, False, start_carries(EagerRLSEGAC), 1000)
    chex.assert_trees_all_close(get_states(actual), get_states(expected), atol=1e-9)


@pytest.mark.slow
def test_gradient_through_flushes_matches_central_difference(float64):
    def compute_loss(p0):
        state, _ = jaxac.train(KEY, agents.RLSTAC(**OPTIONS).replace(p0=p0), ENV, steps=75)
        return state.theta.sum() + state.memory.sum()

    expected = (compute_loss(2 + 1e-6) - compute_loss(2 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(compute_loss)(2.0), expected, rtol=1e-6)
