import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import stats

from jaxac import agents, policies, sample_settings
from jaxac.sweeps.planning.grid import expand_grid
from tests.sweeps.helpers import AGENT, ENV, run_sweep

DISTRIBUTIONS = {
    "actor_lr": stats.loguniform(1e-4, 0.1),
    "discount": stats.Uniform(a=0.9, b=1),
    "batch_size": stats.randint(8, 65),
    "hidden": [(4,), (8, 8)],
    "optimizer": "constant",
}


def sample_values(source, count=2000, **options):
    return [setting["x"] for setting in sample_settings({"x": source}, count, **options)]


@pytest.mark.parametrize(
    "distribution",
    [
        stats.loguniform(1e-5, 0.1),
        stats.beta(20, 2),
        stats.Normal(mu=3, sigma=2),
        stats.exp(stats.Uniform(a=-9, b=0)),
        stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=0.5, b=4)]),
    ],
)
def test_samples_follow_a_continuous_distribution(distribution):
    values = sample_values(distribution)
    assert {type(x) for x in values} == {float}
    assert stats.kstest(values, distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    "source, probabilities",
    [
        (stats.randint(0, 4), [0.25] * 4),
        (stats.Binomial(n=2, p=0.5), [0.25, 0.5, 0.25]),
        (range(3), [1 / 3] * 3),
    ],
)
def test_discrete_samples_are_integers_with_the_given_probabilities(source, probabilities):
    values = sample_values(source)
    assert {type(x) for x in values} == {int}
    assert stats.chisquare(np.bincount(values), np.multiply(probabilities, 2000)).pvalue > 0.001


def test_discrete_distribution_keeps_fractional_values():
    assert {*sample_values(stats.rv_discrete(values=([0.5, 2], [0.5, 0.5])), 30)} == {0.5, 2}


def test_rounding_stays_within_the_support():
    assert max(sample_values(stats.uniform(0.999999, 9e-7))) < 1


def test_keys_and_seeds_are_independent():
    settings = sample_settings(dict.fromkeys("ab", stats.norm()), 2000)
    columns = [[x[key] for x in settings] for key in "ab"]
    columns += [sample_values(stats.norm(), seed=seed) for seed in (0, 1)]
    assert np.abs(np.corrcoef(columns) - np.eye(4)).max() < 0.08


@given(
    strategies.lists(strategies.sampled_from(list(DISTRIBUTIONS)), min_size=1, unique=True),
    strategies.integers(1, 20),
    strategies.integers(0, 2**32 - 1),
)
def test_values_do_not_depend_on_the_count_or_the_other_keys(keys, count, seed):
    expected = [{k: x[k] for k in keys} for x in sample_settings(DISTRIBUTIONS, 20, seed=seed)]
    assert (
        sample_settings({k: DISTRIBUTIONS[k] for k in keys}, count, seed=seed) == expected[:count]
    )


def test_settings_apply_to_integer_tuple_and_component_fields():
    distributions = {
        "batch_size": stats.loguniform(8, 64),
        "hidden": [(4,), (8, 8)],
        "policy": [policies.Gaussian(), policies.EpsilonGreedyGaussian()],
        "std": 0.25,
    }
    settings = sample_settings(distributions, 20, integer_keys=["batch_size"])
    plan = expand_grid({"neural": agents.TD3(), "linear": AGENT}, ENV, None, settings)
    assert {setup.agent.hidden for setup in plan.setups[:20]} == {(4,), (8, 8)}
    assert [x.agent.batch_size for x in plan.setups[:20]] == [x["batch_size"] for x in settings]
    assert {x.agent.policy for x in plan.setups[20:]} == {
        policy.replace(std=0.25) for policy in distributions["policy"]
    }


def test_saved_search_grows_with_the_count(tmp_path, step_counter):
    options = {"seeds": 1, "episodes": 2, "out": tmp_path}
    distributions = {"actor_lr": stats.loguniform(1e-4, 0.1)}
    run_sweep(AGENT, ENV, sample_settings(distributions, 2), **options)
    step_counter.count = 0
    results = run_sweep(AGENT, ENV, sample_settings(distributions, 3), **options)
    assert step_counter.count == results["total_steps"][2].sum()


@pytest.mark.parametrize(
    "distributions, options, message",
    [
        ([stats.norm()], {}, "must be a dict"),
        ({}, {}, "one or more grid keys"),
        ({"x": stats.loguniform}, {}, "'x' must be univariate, with scalar parameters given"),
        ({"x": stats.Normal}, {}, "'x' must be univariate"),
        ({"x": stats.norm([0, 1])}, {}, "'x' must be univariate"),
        ({"x": stats.dirichlet([1, 1])}, {}, "'x' must be univariate"),
        ({"x": stats.loguniform(0.1, 0.001)}, {}, "'x' has invalid parameters"),
        ({"x": []}, {}, "'x' is empty"),
        ({"x": {"a", "b"}}, {}, "must be a list"),
        ({"x": 1}, {"count": 0}, "count must be"),
        ({"x": 1}, {"seed": -1}, "seed must be"),
        ({"size": stats.norm()}, {"integer_keys": ["sise"]}, "did you mean 'size'"),
    ],
)
def test_invalid_arguments_are_rejected(distributions, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sample_settings(distributions, **{"count": 2} | options)


@pytest.mark.parametrize("distribution", [stats.uniform(), stats.Uniform(a=0, b=1)])
def test_distribution_in_a_grid_names_sample_settings(distribution):
    for grid in {"std": distribution}, {"std": [1, distribution]}, [{"std": distribution}]:
        with pytest.raises(TypeError, match=r"distribution for 'std'.*jaxac\.sample_settings"):
            expand_grid(AGENT, ENV, None, grid)
