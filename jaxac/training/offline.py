"""`train_offline`: a replay agent's updates on logged transitions."""

import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxac.agents.neural.offline import OfflineState, ReplayAgent, start_offline, update_offline
from jaxac.agents.neural.records import Record
from jaxac.backend import loops
from jaxac.backend.debugging import call_with_debug_check
from jaxac.backend.dispatch import dispatch
from jaxac.backend.layers import accelerator_forms
from jaxac.core import Agent, Diagnostics, Env, Range, Transition
from jaxac.core.agent import count_invalid_values
from jaxac.core.fields import check_value
from jaxac.replay import Buffer
from jaxac.training.budget import Budget, make_budget
from jaxac.training.checks import check_key, check_memory, check_setup
from jaxac.training.continuation import adapt_state
from jaxac.training.datasets import check_dataset, convert_to_unit_actions
from jaxac.training.evaluation import evaluate_policy
from jaxac.training.metrics import (
    EVALUATION_METRICS,
    Window,
    measure_saturation,
    select_diagnostics,
)
from jaxac.training.state import DIVERGENCE_MESSAGE, Keys, Setup

MIN_WINDOW_SIZE = 10
"""The fewest updates in a point of a curve, unless `eval_every` is lower."""
SATURATION_SAMPLE_SIZE = 256
"""The observations on which `saturated_fraction` is measured, at the end of each window."""


def train_offline(
    key: Array,
    agent: Agent,
    env: Env,
    transitions: Transition,
    *,
    update_count: int,
    log_prob: ArrayLike | None = None,
    state: Any = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    eval_env: Env | None = None,
) -> tuple[Any, dict[str, Array]]:
    """Trains an agent on logged transitions, without acting.

    Args:
        key: the source of all the run's randomness.
        agent: DENFAC, FAC, DDPG, TD3, SAC, or a subclass of one.
        env: the task, which gives the spaces and the evaluations.
        transitions: the data, with one row per step and actions in the task's units.
        update_count: the number of minibatches to learn from.
        log_prob: the log-density of each action, in the task's units, under the policy that chose
            it. Only an `importance_weight` uses it. By default it is uniform.
        state: the agent's state to start from, in place of a new one.
        eval_every: evaluate the mean action after this many updates, and at the end.
        eval_episodes: the episodes per evaluation. Every evaluation uses the same starts.
        eval_env: the task to evaluate on, if not `env.test_task`, which is usually `env`.

    Returns:
        The agent's final state, whose buffer ends with the latest `transitions` that fit, and a
        dict of `diverged`, the agent's diagnostics and, with `eval_every`, `eval_length` and
        `eval_return`. Curves have a point for every `eval_every` updates, or about 100 points.
    """
    check_key(key)
    setup = Setup(agent=agent, env=env, eval_env=eval_env)
    if not isinstance(agent, ReplayAgent):
        raise TypeError(
            f"train_offline needs an off-policy agent with a replay buffer: DENFAC, FAC, DDPG, "
            f"TD3, SAC, XQC or a subclass; got {type(agent).__name__}"
        )
    budget = make_budget(
        MIN_WINDOW_SIZE,
        steps=check_value("update_count", Annotated[int, Range(1, 2e9)], update_count),
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        eval_env=eval_env,
    )
    check_setup(setup)
    records = check_dataset(transitions, log_prob, env)
    with setup.open_host_session():
        return call_with_debug_check(
            lambda: _train(key, setup, state, records, budget),
            lambda outputs: outputs[1]["diverged"],
            DIVERGENCE_MESSAGE,
        )


@functools.partial(jax.jit, static_argnames="budget")
def _train(
    key: Array, setup: Setup, state: Any, records: Record, budget: Budget
) -> tuple[Any, dict[str, Array]]:
    def bind_repeat(repeat: loops.Repeat) -> Any:
        return functools.partial(_run_updates, budget=budget, repeat=repeat)

    def run_on_accelerator(*arguments: Any) -> Any:
        with accelerator_forms(True):
            return bind_repeat(loops.repeat_in_scans)(*arguments)

    agent: Any = setup.agent
    keys, is_new = Keys.from_key(key), state is None
    state = agent.init(keys.init, setup.env) if is_new else adapt_state(agent, setup.env, state)
    check_memory(state, jax.ShapeDtypeStruct((budget.window_count,), float))
    invalid_counts = count_invalid_values(state)
    records = convert_to_unit_actions(records, setup.env.action_space)
    if state.buffer.example.log_prob is None:
        records = records._replace(log_prob=None)
    # The updates draw from all the records, whatever the agent's `buffer_size`.
    dataset = Buffer.empty(state.buffer.example, len(records.reward)).replace_records(records)
    state = _store_records(agent, state, records)
    learned, curves = dispatch(
        keys,
        setup,
        start_offline(agent, state, is_new=is_new),
        dataset,
        cpu=bind_repeat(loops.repeat_while),
        accelerator=None if setup.on_host else run_on_accelerator,
        differentiable=bind_repeat(loops.repeat_differentiably),
    )
    diverged = (count_invalid_values(learned) > invalid_counts).any()
    diverged |= ~jnp.isfinite(dataset.rows.array.sum() + jnp.sum(curves.get("eval_return", 0)))
    return learned._replace(buffer=state.buffer), curves | {"diverged": diverged}


def _store_records(agent: Any, state: Any, records: Record) -> Any:
    """Adds the records to the state's statistics and buffer, as if the agent had taken them."""

    def store_record(state: Any, record: Record) -> tuple[Any, None]:
        return agent.count_record(state, record)._replace(buffer=state.buffer.add(record)), None

    return lax.scan(store_record, state, records)[0]


def _run_updates(
    keys: Keys,
    setup: Setup,
    offline: OfflineState,
    dataset: Buffer,
    *,
    budget: Budget,
    repeat: loops.Repeat,
) -> tuple[Any, dict[str, Array]]:
    agent: Any = setup.agent

    @functools.partial(jax.jit, inline=True)  # Its two uses share one trace.
    def update_state(offline: OfflineState) -> tuple[OfflineState, Diagnostics]:
        key = jax.random.fold_in(keys.learn, offline.update_index)
        offline, diagnostics = update_offline(agent, key, offline, dataset)
        return offline, select_diagnostics(diagnostics)

    def take_update(carry: tuple[OfflineState, Window]) -> tuple[OfflineState, Window]:
        offline, diagnostics = update_state(carry[0])
        return offline, carry[1].add_samples(diagnostics)

    def run_window(offline: OfflineState, index: Array) -> tuple[OfflineState, dict[str, Array]]:
        end = budget.get_window_end(index)
        window = Window.from_names(update_state.eval_shape(offline)[1])
        offline, window = repeat(
            lambda carry: carry[0].update_index < end, take_update, (offline, window), max_count
        )
        obs = dataset.sample(jax.random.fold_in(keys.explore, end), SATURATION_SAMPLE_SIZE).obs
        row = measure_saturation(agent.mean_action(offline.agent_state, obs))
        row |= zip(window.names, window.compute_means(), strict=True)
        if budget.eval_every is not None:
            results = evaluate_policy(
                keys.evaluate,
                agent,
                offline.agent_state,
                setup.eval_env or setup.env.test_task,
                episode_count=budget.eval_episodes,
                repeat=repeat,
            )
            row |= zip(EVALUATION_METRICS, jnp.stack(results).mean(1), strict=True)
        return offline, row

    max_count = budget.window_size + budget.total % budget.window_size  # The last may be longer.
    indices = jnp.arange(budget.window_count, dtype=jnp.uint32)
    offline, curves = lax.scan(run_window, offline, indices)
    return offline.agent_state, curves
