"""Checks the claims of the Optuna and population-based examples in docs/tuning.md."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac import analysis
from tests.sweeps.helpers import run_sweep
from tests.test_docs import ROOT, parse_examples

pytestmark = pytest.mark.slow


def run_example(text):
    examples = parse_examples(ROOT / "docs" / "tuning.md", needs_gymnax=False)
    (source,) = (example.source for example in examples if text in example.source)
    exec(source, namespace := {"__name__": "__main__"})
    return namespace


def test_optuna_improves_on_random_trials_without_recompiling(compilations):
    example = run_example("optuna")
    trials = example["study"].trials
    first_batch, last_batch = ([trial.value for trial in x] for x in (trials[:10], trials[-10:]))
    assert np.median(last_batch) > np.median(first_batch)

    settings = [trial.params for trial in trials[:10]]
    random_results = run_sweep(example["agent"], example["env"], settings, seeds=10, episodes=20)
    tuned_score, random_scores = (
        analysis.scores(x, at=slice(11, 20)).fillna(-np.inf).mean("seed").values
        for x in (example["held_out"], random_results)
    )
    assert (tuned_score >= random_scores).sum() >= 8

    compilations.clear()
    example["run_batch"]()
    assert len(example["study"].trials) == 50 and not compilations


def test_population_based_training_outperforms_a_fixed_population():
    example = run_example("train_population")
    scores = jnp.array([3.0, -jnp.inf, 7, 1, 5, 6, 2, 4])
    rates, states = example["replace_worst"](
        jax.random.key(0), scores, jnp.arange(1.0, 17).reshape(8, 2), jnp.arange(8)
    )
    assert states.tolist() == [0, 5, 2, 2, 4, 5, 6, 7]
    factors = rates / jnp.arange(1.0, 17).reshape(8, 2)[states]
    assert np.isin(factors[states != np.arange(8)], [0.5, 2]).all()
    assert (factors[states == np.arange(8)] == 1).all()

    for key in jax.random.split(jax.random.key(1), 4):
        scores, _, _ = example["train_population"](key)
        fixed_scores, _, _ = example["train_population"](key, lambda key, scores, *members: members)
        assert np.median(scores) > np.median(fixed_scores)
    assert example["train_members"]._cache_size() == 1
