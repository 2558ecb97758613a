"""The driver for a batch of runs whose environment is on the host.

The other batch drivers compute a step for every run, and discard the unwanted results. A simulator
cannot undo a step, so this one also masks the instances of the runs that wait.
"""

import functools
from typing import Any

from jax import Array, lax

from jaxac.backend.batching import apply_if, apply_masked, reduce_batch_max
from jaxac.backend.layers import accelerator_forms
from jaxac.backend.loops import Body, Condition
from jaxac.core import Env
from jaxac.training.loop import Carry, Loop


def run_in_lockstep(loop: Loop, carry: Carry) -> Carry:
    """For a batch under `vmap`. Each step of the batch is one call to the host."""
    env = loop.setup.env
    eval_env = loop.setup.eval_env or env.test_task

    def take_step(noise: Any, carry: Carry) -> Carry:
        is_active = loop.can_step(carry)

        def reset_if(is_over: Array, reset: Body, episode: Any) -> Any:
            is_due = is_over & is_active
            return _apply_with_effects(
                is_due, lambda x: reset(_mask_episode(env, x, is_due)), episode
            )

        def reset_and_step(carry: Carry) -> Carry:
            carry = loop.prepare_step(carry, reset_if)
            carry = _replace_episode(carry, _mask_episode(env, carry.run.episode, is_active))
            carry = loop.take_step(carry, loop.get_noise(noise, carry.run))
            return loop.write_row(loop.record_if_over(carry))

        return apply_masked(is_active, reset_and_step, carry)

    def repeat_evaluation_step(condition: Condition, body: Body, episode: Any, _: int) -> Any:
        def take_masked_step(episode: Any) -> Any:
            is_active = condition(episode)
            return apply_masked(
                is_active, lambda x: body(_mask_episode(eval_env, x, is_active)), episode
            )

        return lax.while_loop(lambda x: reduce_batch_max(condition(x)), take_masked_step, episode)

    def evaluate(is_due: Array, carry: Carry) -> Carry:
        masked = _replace_episode(carry, _mask_episode(env, carry.run.episode, is_due))
        return loop.evaluate(masked, repeat_evaluation_step)

    def is_waiting(carry: Carry) -> Array:
        return ~reduce_batch_max(loop.can_step(carry))

    def run_block(carry: Carry) -> Carry:
        def should_continue(carry: Carry) -> Array:
            can_step = loop.can_step(carry)
            needs_noise = can_step & (noise.count_unused(carry.run) == 0)
            return reduce_batch_max(can_step) & ~reduce_batch_max(needs_noise)

        noise = loop.draw_noise(carry.run)
        carry = lax.while_loop(should_continue, lambda x: take_step(noise, x), carry)
        # A fit or an evaluation costs the same for one run as for all, so it waits for the batch.
        if loop.setup.agent.fit_due(carry.run.agent_state) is not None:
            carry = apply_if(is_waiting(carry) & loop.is_fit_due(carry), loop.fit, carry)
        if carry.next_evaluation is None:
            return carry
        is_due = is_waiting(carry) & loop.is_evaluation_due(carry)
        return _apply_with_effects(is_due, functools.partial(evaluate, is_due), carry)

    with accelerator_forms(True):
        carry = lax.while_loop(lambda x: reduce_batch_max(loop.has_work(x)), run_block, carry)
    is_finished = (loop.get_progress(carry.run) >= loop.budget.total) | carry.run.diverged
    env.close_instance(env.mask_instance(carry.run.episode.env_state, loop.stop > 0), is_finished)
    return carry


def _apply_with_effects[T](predicate: Array, function: Body, value: T) -> T:
    """`apply_if` as a loop, since `vmap` refuses an `io_callback` within a `cond`."""
    return lax.while_loop(
        lambda pair: pair[0],
        lambda pair: (False, apply_masked(predicate, function, pair[1])),
        (reduce_batch_max(predicate), value),
    )[1]


def _mask_episode(env: Env, episode: Any, is_active: Array) -> Any:
    return episode._replace(env_state=env.mask_instance(episode.env_state, is_active))


def _replace_episode(carry: Carry, episode: Any) -> Carry:
    return carry._replace(run=carry.run._replace(episode=episode))
