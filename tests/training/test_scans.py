"""The accelerator's driver, for the agents whose step has branches."""

import functools

import chex
import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from jaxac import agents, envs
from jaxac.training import drivers
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup
from tests.marks import mark_slow_except
from tests.training.helpers import run_driver, start_cpu_batch

KEYS = jax.random.split(jax.random.key(0), 3)
FAMILIES = [getattr(agents, name) for name in agents.__all__]
SMALL_OPTIONS = {"batch_size": 4, "buffer_size": 50}
SHORT_ENV = envs.PuddleWorld(max_steps=13, goal_distance=1.37)  # Its episode lengths vary.


def list_control_flow(jaxpr, parents=()):
    """Returns, for each loop and conditional on an accelerator, its name and its parents'."""
    paths = []
    for equation in jaxpr.eqns:
        name, bodies, path = equation.primitive.name, jaxprs_in_params(equation.params), parents
        if equation.params.get("branches_platforms"):
            bodies = [equation.params["branches"][-1].jaxpr]
        elif name in ("cond", "scan", "while"):
            paths.append(path := (*parents, name))
        paths += [x for body in bodies for x in list_control_flow(body, path)]
    return paths


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", mark_slow_except(FAMILIES, agents.SEGAC, agents.TD3, agents.CACLA, agents.NFAC)
)
def test_scanned_step_has_no_conditional_or_while_loop(family):
    # With several updates in a step, a delayed actor keeps its conditional.
    agent = family(updates_per_step=1) if family is agents.XQC else family()
    setup, budget = Setup(agent=agent, env=envs.Pendulum()), make_budget(200, episodes=2)
    run = functools.partial(run_driver, drivers.run_in_scans, setup, budget)
    paths = list_control_flow(jax.make_jaxpr(jax.vmap(run))(KEYS).jaxpr)
    step_paths = [path for path in paths if path[:3] == ("while", "while", "scan")]
    assert step_paths and all(path[-1] == "scan" for path in step_paths)


def get_results(carry):
    """A masked step may write to a buffer's spare row, which holds no record."""
    state = carry.run.learner
    if buffer := getattr(state, "buffer", None):
        state = state._replace(buffer=buffer.latest(buffer.capacity))
    return carry.run._replace(learner=state), carry.rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [agents.TD3(hidden=(9,), **SMALL_OPTIONS), agents.CACLA(hidden=(), actor_hidden=())],
    ids=["TD3", "CACLA"],
)
def test_runs_with_different_schedules_match_sequential_runs(float64, agent):
    setup = Setup(agent=agent.replace(warmup_steps=90), env=SHORT_ENV)
    budget = make_budget(13, steps=280)  # It uses two blocks of noise.

    def run(driver, key, initial_steps):
        def resume(loop, carry):
            state = carry.run.agent_state._replace(steps=initial_steps)
            return driver(loop, carry._replace(run=carry.run.replace_agent_state(state)))

        return get_results(run_driver(resume, setup, budget, key))

    inputs = KEYS, np.int32([0, 1, 40])
    actual = jax.jit(jax.vmap(functools.partial(run, drivers.run_in_scans)))(*inputs)
    expected = jax.lax.map(lambda x: run(drivers.run_sequentially, *x), inputs)
    assert not expected[0].diverged.any()
    chex.assert_trees_all_close(actual, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
def test_refilled_slot_matches_sequential_chunks():
    """It runs in float32, in which the scans pack the small arrays of the state."""
    setup = Setup(agent=agents.SAC(hidden=(), warmup_steps=7, **SMALL_OPTIONS), env=SHORT_ENV)
    outputs = []
    for is_vectorized in False, True:
        budget = make_budget(13, episodes=6)
        batch, curves = start_cpu_batch(setup, budget, run_count=3, is_vectorized=is_vectorized)
        batch.advance_runs(15)
        batch.run_indices[1] = -1
        batch.start_runs(np.array([1]))
        for _ in range(10):
            result = batch.advance_runs(9)
        assert len(result.finished_slots) == 3 and np.isfinite(curves["actor_loss"]).any(1).all()
        outputs.append(curves | result.run_metrics)
    chex.assert_trees_all_close(*outputs, rtol=1e-3, atol=1e-5)
