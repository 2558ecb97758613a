import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from hypothesis import given, strategies

from jaxac import agents, policies
from jaxac.sweeps.planning.grid import expand_grid, list_settings
from jaxac.sweeps.planning.labels import make_label
from tests.sweeps.helpers import AGENT, ENV, run_sweep


def test_named_agents_ignore_grid_keys_that_they_lack():
    named_agents = {"greedy": AGENT, "plain": agents.STAC(actor_lr=0.03)}
    results = run_sweep(named_agents, ENV, {"epsilon": [0, 0.5]}, seeds=2, episodes=13)
    assert results["episode_return"].dims == ("agent", "epsilon", "seed", "episode")
    is_constant = (results["episode_return"].diff("epsilon") == 0).all(
        ["epsilon", "seed", "episode"]
    )
    assert is_constant.to_series().to_dict() == {"greedy": False, "plain": True}
    assert results.attrs["agents.plain.actor_lr"] == 0.03
    assert results.attrs["agents.greedy.policy.std"] == 1
    assert "agents.greedy.policy.epsilon" not in results.attrs
    assert results.attrs["env.max_steps"] == 60 and results.attrs["jax_version"] == jax.__version__


def test_list_of_settings_makes_one_dimension():
    settings = [{"actor_lr": 0.01}, {"policy.std": 2, "actor_lr": 0.02}]
    results = run_sweep(AGENT, ENV, settings, seeds=2, episodes=13)
    assert results["diverged"].dims == ("setting", "seed")
    assert results["policy.std"].values.tolist() == [1, 2]
    expected = run_sweep(AGENT, ENV, {"std": 2, "actor_lr": 0.02}, seeds=2, episodes=13)
    np.testing.assert_array_equal(results["episode_return"][1], expected["episode_return"][0, 0])


@pytest.mark.slow
def test_components_are_grid_values():
    grid = {"std": [0.5], "policy": [policies.Gaussian(), policies.EpsilonGreedyGaussian()]}
    results = run_sweep(AGENT, ENV, grid, seeds=2, episodes=13)
    expected = run_sweep(
        AGENT.replace(policy=policies.Gaussian(std=0.5)), ENV, seeds=2, episodes=13
    )
    xr.testing.assert_allclose(
        results.sel(std=0.5, policy="Gaussian(std=1.0)", drop=True), expected
    )


@pytest.mark.parametrize("axis", [(1, 2), range(1, 3), np.array([1, 2]), jnp.array([1.0, 2.0])])
def test_any_sequence_is_an_axis(axis):
    results = run_sweep(AGENT, ENV, {"std": axis}, seeds=axis, episodes=13)
    assert results["std"].values.tolist() == results["seed"].values.tolist() == [1, 2]


def test_float32_axis_has_decimal_labels():
    results = run_sweep(AGENT, ENV, {"actor_lr": jnp.array([0.001, 0.005])}, seeds=1, episodes=13)
    assert results["actor_lr"].values.tolist() == [0.001, 0.005]


def test_optimizers_are_labelled_by_name_and_arguments():
    grid = {"optimizer": [optax.sgd, functools.partial(optax.adam, b1=0)], "hidden": [(4, 2), ()]}
    plan = expand_grid(agents.TD3(), ENV, None, grid)
    assert plan.coords["optimizer"][1].tolist() == ["sgd", "adam(b1=0)"]
    assert plan.coords["hidden"][1].tolist() == ["(4, 2)", "()"]


def test_functions_without_distinct_names_get_distinct_labels():
    class Decay:
        def __init__(self, rate):
            self.rate = rate

        def __call__(self, step):
            return self.rate**step

    def make_schedule(rate):
        def decay(step, rate=rate):
            return rate**step

        return decay

    def get_labels(*schedules):
        plan = expand_grid(AGENT, ENV, None, {"actor_schedule": schedules})
        return plan.coords["actor_schedule"][1].tolist()

    for make_function in Decay, make_schedule, lambda rate: lambda step, rate=rate: rate**step:
        labels = get_labels(make_function(0.5), make_function(0.9))
        assert labels == get_labels(make_function(0.9), make_function(0.5))[::-1]
        with pytest.raises(ValueError, match="repeats a value"):
            get_labels(make_function(0.5), make_function(0.5))
    assert get_labels(make_schedule(0.5))[0].endswith(".decay")


def test_labels_identify_numbers_that_a_repr_omits():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(repr=False)
    class Parameters:
        mass: float

    long_array = np.zeros(5000)
    values = [Parameters(1.0), Parameters(2.0), {"a": long_array}, {"a": long_array + 1e-12}]
    values.append({"a": long_array + (np.arange(5000) == 2500)})
    assert len({make_label(value) for value in values}) == len(values)
    assert make_label(Parameters(1.0)) == make_label(Parameters(1.0))
    assert make_label({"a": (1, 0.5), "b": None}) == "{'a': (1, 0.5), 'b': None}"


@pytest.mark.parametrize("key", ["episode_length", "eval_return", "diverged"])
def test_key_named_as_a_metric_needs_its_path(key):
    env = type("Task", (type(ENV),), {"__annotations__": {key: float}, key: 1.0})()
    with pytest.raises(ValueError, match="needs a dotted path"):
        expand_grid(AGENT, env, None, {key: [3, 7]})
    assert expand_grid(AGENT, env, None, {f"env.{key}": [3, 7]}).sizes == {f"env.{key}": 2}


AXIS_VALUES = {
    "actor_lr": strategies.floats(0, 1),
    "policy.std": strategies.floats(1e-6, 1e6) | strategies.integers(1, 9),
    "max_steps": strategies.integers(1, 10**6),
    "learn_std": strategies.booleans(),
    "gradient": strategies.sampled_from(["regular", "natural"]),
}
GRIDS = strategies.fixed_dictionaries(
    {},
    optional={
        key: strategies.lists(values, min_size=1, max_size=3, unique=True)
        for key, values in AXIS_VALUES.items()
    },
).flatmap(lambda grid: strategies.permutations(list(grid.items())).map(dict))


@given(GRIDS)
def test_each_cell_has_the_values_of_its_labels(grid):
    plan = expand_grid(AGENT, ENV, None, grid)
    labels = itertools.product(*(plan.coords[key][1].tolist() for key in grid))
    assert {key: axis.tolist() for key, (_, axis) in plan.coords.items()} == grid
    for setup, values in zip(plan.setups, labels, strict=True):
        setting = dict(zip(grid, values, strict=True))
        assert setup.env == ENV.replace(max_steps=setting.pop("max_steps", ENV.max_steps))
        policy = AGENT.policy.replace(std=setting.pop("policy.std", AGENT.policy.std))
        assert setup.agent == AGENT.replace(policy=policy, **setting)
    assert expand_grid(AGENT, ENV, None, list_settings(grid)).setups == plan.setups


def adam(learning_rate):
    return optax.sgd(learning_rate)


def test_user_function_is_not_labelled_as_a_library_function():
    plan = expand_grid(agents.TD3(), ENV, None, {"optimizer": [adam]})
    assert plan.coords["optimizer"][1][0].startswith("adam #")
