import functools

import chex
import jax
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs, policies
from jaxac.sweeps.execution import program
from jaxac.training import drivers
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup
from tests.marks import mark_slow
from tests.probes import ActionRewardEnv, Counter, DiagnosticAgent
from tests.training.helpers import get_program_arguments, run_driver, start_cpu_batch

KEY = jax.random.key(0)
SMALL_OPTIONS = {"hidden": (4,), "batch_size": 4, "buffer_size": 50, "warmup_steps": 3}
DENFAC = agents.DENFAC(iterations=1, **SMALL_OPTIONS)
SHORT_ENV = envs.PuddleWorld(max_steps=13, goal_distance=1.37)  # Its episode lengths vary.
BUDGET = make_budget(13, episodes=6, eval_every=4, eval_episodes=2)
PROBE_SETUP = Setup(agent=DiagnosticAgent(), env=Counter(), eval_env=ActionRewardEnv())


def replace_buffer_with_records(run):
    """A masked step may write to a buffer's spare row, which holds no record."""
    if (buffer := getattr(run.learner, "buffer", None)) is None:
        return run
    return run._replace(learner=run.learner._replace(buffer=buffer.latest(buffer.capacity)))


@pytest.mark.parametrize(
    "setup, budget",
    [
        # These two runs use more than one block of noise.
        pytest.param(PROBE_SETUP, make_budget(3, steps=300, eval_every=70), id="probe-steps"),
        mark_slow(PROBE_SETUP, make_budget(3, episodes=130, eval_every=7), id="probe-episodes"),
        mark_slow(Setup(agent=DENFAC, env=SHORT_ENV), BUDGET, id="DENFAC"),
        mark_slow(
            Setup(agent=agents.SEGAC(), env=SHORT_ENV),
            make_budget(13, steps=300, eval_every=70),
            id="SEGAC",
        ),
    ],
)
def test_three_drivers_compute_same_run(float64, setup, budget):
    max_step_count = budget.total * (1 if budget.counts_steps else setup.env.max_steps)
    differentiable = functools.partial(drivers.run_differentiably, max_step_count=max_step_count)
    carries = [
        jax.jit(functools.partial(run_driver, driver, setup, budget))(KEY)
        for driver in (drivers.run_sequentially, drivers.run_in_scans, differentiable)
    ]
    curves = dict(zip(carries[0].window.names, carries[0].rows.T, strict=True))
    assert np.isfinite(curves["eval_return"]).sum() == -(-budget.total // budget.eval_every)
    assert all(np.isfinite(curve).any() for curve in curves.values())
    results = [(replace_buffer_with_records(carry.run), carry.rows) for carry in carries]
    chex.assert_trees_all_close(*results, rtol=1e-7, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [agents.SEGAC(), DENFAC], ids=["SEGAC", "DENFAC"])
def test_vectorized_chunks_match_sequential_chunks(agent, float64):
    outputs = []
    for is_vectorized in False, True:
        setup = Setup(agent=agent, env=SHORT_ENV)
        batch, curves = start_cpu_batch(setup, BUDGET, run_count=3, is_vectorized=is_vectorized)
        for _ in range(10):
            result = batch.advance_runs(9)
        assert len(result.finished_slots) == 3
        assert len(np.unique(result.run_metrics["total_steps"])) > 1
        outputs.append(curves | result.run_metrics)
    chex.assert_trees_all_close(*outputs, rtol=1e-6)


@pytest.mark.parametrize("agent", [agents.RLSEGAC(), mark_slow(agents.TD3(**SMALL_OPTIONS))])
def test_sweep_program_lowers_for_accelerators(agent):
    setup = Setup(agent=agent, env=envs.MountainCar(max_steps=13))
    batch, _ = start_cpu_batch(setup, BUDGET, run_count=3, is_vectorized=True)
    run_chunk = jax.jit(functools.partial(program.run_chunk, is_vectorized=True))
    export = jax.export.export(run_chunk, platforms=["cuda", "tpu"])
    text = export(*jax.device_get(get_program_arguments(batch))).mlir_module()
    assert "callback" not in text and "xla_cpu" not in text


requires_loop_fusion = pytest.mark.skipif(
    jax.__version_info__ < (0, 12), reason="XLA compiles a loop to one CPU kernel from JAX 0.12 on"
)


def has_kernel_with_weights(compiled):
    """Returns whether XLA made one kernel of a loop that carries rows of 100 features."""
    calls = [line for line in compiled.as_text().splitlines() if "xla_cpu_small_call" in line]
    return any(" call(" in line and ",100]" in line for line in calls)


@pytest.mark.parametrize("env", [envs.MountainCar(), mark_slow(envs.PuddleWorld())])
@pytest.mark.parametrize("agent", [agents.SEGAC(), agents.RLSTAC(gradient="natural")])
@requires_loop_fusion
def test_train_step_loop_is_one_kernel(agent, env):
    with jax.default_device("cpu"):
        lowered = jax.jit(lambda key: jaxac.train(key, agent, env, episodes=3)).lower(KEY)
        compiled = lowered.compile()
    assert has_kernel_with_weights(compiled)


@pytest.mark.parametrize(
    "options", [{"learn_std": True}, mark_slow({"policy": policies.TruncatedGaussian()})]
)
@requires_loop_fusion
def test_sweep_step_loop_is_one_kernel_with_autodiff_score(options):
    setup = Setup(agent=agents.SEGAC(**options), env=envs.PuddleWorld())
    budget = make_budget(1000, episodes=3)
    batch, _ = start_cpu_batch(setup, budget, run_count=1, is_vectorized=False)
    run_chunk, _ = program.make_program((jax.devices("cpu")[0],), False)
    assert has_kernel_with_weights(run_chunk.lower(*get_program_arguments(batch)).compile())
