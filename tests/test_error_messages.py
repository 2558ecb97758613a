"""Common usage errors in each layer raise an error that names the cause."""

import functools

import jax
import jax.numpy as jnp
import pytest

import jaxac
from jaxac import agents, analysis, critics
from tests.probes import Constant, Recorder


def train_custom_agent(**methods):
    return jaxac.train(
        jax.random.key(0), type("CustomAgent", (Recorder,), methods)(), Constant(), steps=1
    )


@functools.cache
def run_sweep_with_evaluation():
    return jaxac.sweep(agents.RAC(), Constant(), seeds=1, episodes=4, eval_every=2, progress=False)


@pytest.mark.parametrize(
    "invalid_call, message",
    [
        (
            lambda: train_custom_agent(explore=lambda *_: jnp.ones(2)),
            r"explore must return shape \(1,\)",
        ),
        (
            lambda: train_custom_agent(learn=lambda self, key, state, step: state[0]),
            "state, diagnostics",
        ),
        (lambda: critics.TD(0.1), "keywords only: learning_rate"),
        (
            lambda: type("CustomEnv", (Constant,), {"__init__": lambda self: None}),
            "annotated field",
        ),
        (lambda: jaxac.sweep([agents.RAC()], Constant(), seeds=1, steps=1), "as a dict"),
        (
            lambda: jaxac.sweep(
                agents.RAC(), type("CustomEnv", (Constant,), {"wind": 1})(), {"wind": [2]}, seeds=1
            ),
            "annotate it",
        ),
        (
            lambda: analysis.summary(run_sweep_with_evaluation(), at=slice(-2, None)),
            "episode numbers, from 1 to 4",
        ),
        (
            lambda: analysis.summary(run_sweep_with_evaluation(), "eval_return", at=3),
            r"evaluated episodes are \[2 4\]",
        ),
        (
            lambda: analysis.summary(run_sweep_with_evaluation()["episode_return"]),
            "must be a sweep's Dataset",
        ),
    ],
)
def test_usage_error_message_names_the_cause(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call()
