"""The operations that every driver repeats: step, reset, fit, evaluate and record."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.batching import apply_if, reduce_batch_max
from jaxac.backend.loops import Repeat
from jaxac.backend.sampling import get_last_axis_item
from jaxac.training.budget import COUNT_PREFIX, Budget
from jaxac.training.evaluation import evaluate_policy
from jaxac.training.metrics import (
    EPISODE_METRICS,
    EVALUATION_METRICS,
    Window,
    estimate_episode_metrics,
)
from jaxac.training.state import Keys, RunState, Setup, start_episode
from jaxac.training.step import fit_agent, take_step

BLOCK_SIZE = 256
"""Noise is drawn for this many steps at once. Changing it changes every run's random stream."""


class Carry(NamedTuple):
    run: RunState
    window: Window
    rows: Array
    """The output: a column for each of `window.names`, and rows from `Loop.first_row` on."""
    next_evaluation: Array | None


class NoiseBlock(NamedTuple):
    first_step: Array
    draws: Any
    """The agent's noise, with a last axis of `BLOCK_SIZE` steps."""

    def count_unused(self, run: RunState) -> Array:
        return self.first_step + BLOCK_SIZE - run.step_count


class Loop(NamedTuple):
    """The inputs of one call of a driver. None of them has to be known at compile time."""

    keys: Keys
    setup: Setup
    budget: Budget
    stop: Any
    """The progress to train to: the end of a window, or 0 to do nothing."""
    first_row: Any = 0
    pause_step: Array | None = None
    """The step count at which to return, if that comes before `stop`."""

    def make_window(self, run: RunState) -> Window:
        """Returns an empty window. Tracing the agent gives the names of its diagnostics."""
        names = [*EPISODE_METRICS, *(() if self.budget.eval_every is None else EVALUATION_METRICS)]
        names += self.list_step_diagnostics(run)
        if self.setup.agent.fit_due(run.agent_state) is not None:
            names += fit_agent.eval_shape(self.keys, self.setup, run)[1]
        if self.budget.records_counts:
            names += [COUNT_PREFIX + name for name in names]
        return Window.from_names(names)

    def list_step_diagnostics(self, run: RunState) -> list[str]:
        noise = jax.eval_shape(lambda: self.get_noise(self.draw_noise(run), run))
        return list(take_step.eval_shape(self.keys, self.setup, run, noise)[1])

    def make_carry(self, run: RunState, window: Window, row_count: int) -> Carry:
        rows = jnp.full((row_count, len(window.names)), jnp.nan, float)
        if self.budget.eval_every is None:
            return Carry(run, window, rows, None)
        return Carry(run, window, rows, self.budget.get_next_evaluation(self.get_progress(run)))

    def get_progress(self, run: RunState) -> Array:
        return jnp.where(self.budget.counts_steps, run.step_count, run.episode_count)

    def is_fit_due(self, carry: Carry) -> Array:
        is_due = self.setup.agent.fit_due(carry.run.agent_state)
        return (
            jnp.bool_(False)
            if is_due is None
            else jnp.asarray(is_due, bool) & self._is_active(carry)
        )

    def is_evaluation_due(self, carry: Carry) -> Array:
        if carry.next_evaluation is None:
            return jnp.bool_(False)
        return (self.get_progress(carry.run) == carry.next_evaluation) & self._is_active(carry)

    def can_step(self, carry: Carry) -> Array:
        is_fit_due = self.is_fit_due(carry)
        can_step = (self.get_progress(carry.run) < self.stop) & ~carry.run.diverged
        if self.pause_step is not None:
            # A batch fits together, so no run pauses while another is waiting to fit.
            before_pause = (self.pause_step - carry.run.step_count).astype(jnp.int32) > 0
            can_step &= before_pause | reduce_batch_max(is_fit_due)
        return can_step & ~is_fit_due & ~self.is_evaluation_due(carry)

    def has_work(self, carry: Carry) -> Array:
        return self.can_step(carry) | self.is_fit_due(carry) | self.is_evaluation_due(carry)

    def draw_noise(self, run: RunState) -> NoiseBlock:
        index = run.step_count // BLOCK_SIZE
        key = jax.random.fold_in(self.keys.explore, index)
        draws = self.setup.agent.noise(key, run.agent_state, (BLOCK_SIZE,))
        return NoiseBlock(index * BLOCK_SIZE, draws)

    def get_noise(self, noise: NoiseBlock, run: RunState) -> Any:
        index = run.step_count % BLOCK_SIZE
        return jax.tree.map(lambda draws: get_last_axis_item(draws, index), noise.draws)

    def prepare_step(self, carry: Carry, apply_conditionally: Callable[..., Any]) -> Carry:
        """Moves to the next step's window, and starts an episode if the last one is over."""
        run, must_end = carry.run, jnp.logical_not(self.budget.counts_steps)
        episode = apply_conditionally(
            run.episode.is_over,
            lambda previous: start_episode(
                self.keys, self.setup, run.agent_state, run.episode_count, previous, must_end
            ),
            run.episode,
        )
        window = carry.window.move_to(self.budget.get_window_index(self.get_progress(run)))
        return carry._replace(run=run._replace(episode=episode), window=window)

    def take_step(self, carry: Carry, noise: Any) -> Carry:
        """`noise` is the agent's, for this step alone."""
        run, diagnostics = take_step(self.keys, self.setup, carry.run, noise)
        return carry._replace(run=run, window=carry.window.add_samples(diagnostics))

    def reset_and_step(
        self, carry: Carry, noise: Any, apply_conditionally: Callable[..., Any]
    ) -> Carry:
        return self.record_if_over(
            self.take_step(self.prepare_step(carry, apply_conditionally), noise)
        )

    def record_if_over(self, carry: Carry) -> Carry:
        """Counts the episode and adds it to the window, if the latest step ended it."""
        run, episode = carry.run, carry.run.episode
        results = jnp.array([episode.length, episode.total_reward])
        samples = zip(EPISODE_METRICS, jnp.where(episode.is_over, results, jnp.nan), strict=True)
        run = run._replace(
            episode_count=run.episode_count + episode.is_over,
            finished_episode=jnp.where(episode.is_over, results, run.finished_episode),
        )
        return carry._replace(run=run, window=carry.window.add_samples(dict(samples)))

    def compute_row(self, carry: Carry) -> Array:
        """Returns the window's means so far. They are final once the progress reaches its end."""
        max_steps = self.setup.env.max_steps
        step_limit = jnp.where(max_steps <= self.budget.total, max_steps, 0)
        means = carry.window.compute_means(estimate_episode_metrics(carry.run, step_limit))
        if self.budget.records_counts:
            counts = (carry.window.sums - carry.window.compensation)[1]
            means = jnp.concatenate([x[: len(means) // 2] for x in (means, counts)])
        return jnp.where(carry.run.diverged, jnp.nan, means)

    def get_output_index(self, window_index: Array) -> Array:
        """Returns the index in `Carry.rows` at which a window is written."""
        return self.budget.get_row_index(window_index) - self.first_row

    def write_row(self, carry: Carry) -> Carry:
        row, index = self.compute_row(carry), self.get_output_index(carry.window.position)
        return carry._replace(rows=lax.dynamic_update_index_in_dim(carry.rows, row, index, 0))

    def fit(self, carry: Carry) -> Carry:
        run, diagnostics = fit_agent(self.keys, self.setup, carry.run)
        return self.write_row(carry._replace(run=run, window=carry.window.add_samples(diagnostics)))

    def evaluate(self, carry: Carry, repeat: Repeat) -> Carry:
        results = evaluate_policy(
            self.keys.evaluate,
            self.setup.agent,
            carry.run.agent_state,
            self.setup.eval_env or self.setup.env.test_task,
            episode_count=self.budget.eval_episodes,
            repeat=repeat,
            training_state=carry.run.episode.env_state,
        )
        means = dict(zip(EVALUATION_METRICS, jnp.stack(results).mean(1), strict=True))
        next_evaluation = self.budget.get_next_evaluation(self.get_progress(carry.run))
        run = carry.run._replace(diverged=carry.run.diverged | ~jnp.isfinite(means["eval_return"]))
        return self.write_row(
            Carry(run, carry.window.add_samples(means), carry.rows, next_evaluation)
        )

    def fit_and_evaluate(
        self, carry: Carry, repeat: Repeat, *, waits_for_batch: bool = False
    ) -> Carry:
        """Does whichever of the two is due. The results belong to the latest step's window.

        Each costs the same for one run as for a batch. With `waits_for_batch`, each is therefore
        postponed while any run can step.
        """

        def is_enabled(carry: Carry) -> Any:
            return ~reduce_batch_max(self.can_step(carry)) if waits_for_batch else True

        if self.setup.agent.fit_due(carry.run.agent_state) is not None:
            carry = apply_if(is_enabled(carry) & self.is_fit_due(carry), self.fit, carry)
        if carry.next_evaluation is not None:
            is_due = is_enabled(carry) & self.is_evaluation_due(carry)
            carry = apply_if(is_due, lambda x: self.evaluate(x, repeat), carry)
        return carry

    def _is_active(self, carry: Carry) -> Array:
        return (self.stop > 0) & ~carry.run.diverged
