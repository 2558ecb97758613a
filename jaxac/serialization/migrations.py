"""Converts what earlier releases stored: absent options, schedules and custom networks."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxac.agents import DENFAC, SAC
from jaxac.agents.linear.base import LinearAgent, LinearState
from jaxac.agents.neural.base import NeuralAgent
from jaxac.agents.neural.off_policy import OffPolicyAgent
from jaxac.agents.neural.records import REFILL_STEPS
from jaxac.core import Struct
from jaxac.frameworks.batches import Runner
from jaxac.networks import MLP, Weights
from jaxac.serialization.states import Arrays, get_saved_arrays

IMPLIED_OPTIONS: dict[type, dict[str, Any]] = {
    LinearAgent: {"actor_network": None, "learn_std": False, "std_range": 2.0}
    | {f"{name}_schedule": None for name in ("actor", "critic", "average_reward")},
    NeuralAgent: {"observation_prior": True},
    OffPolicyAgent: {
        "refill_steps": REFILL_STEPS,  # No stored result depends on it, so it takes its default.
        "cloning_weight": None,
        "atom_count": None,
        "max_value": 5.0,
        "unit_weights": False,
        "reward_normalization": None,
        "n_step": 1,
        "recency_exponent": None,
        "max_noise_repeat": 1,
        "noise_repeat_exponent": 2.0,
        "random_steps": 0,
        "sparse_random_steps": None,
    },
    SAC: {
        "policy_delay": 1,
        "lr_decay_updates": None,
        "final_lr_factor": 0.1,
        "actor_average_rate": None,
    },
    DENFAC: {"max_fit_interval": None},
    MLP: {"unit_weights": False},
}
"""For a class and its subclasses, what data that predates an option implies for it.

With these values, an agent's state has the arrays that it was stored with.
"""
IMPLIED_JAX_OPTIONS = {
    "prng_impl": "threefry2x32",
    "threefry_partitionable": True,
    "random_seed_offset": 0,
    "matmul_precision": None,
}


def get_implied_options(
    stored: Mapping[str, Any], cls: type[Struct] | None = None
) -> dict[str, Any]:
    """Returns the implied options of `cls`, or of all classes. `stored` holds values or labels."""
    implied = {
        name: value
        for owner, options in IMPLIED_OPTIONS.items()
        for name, value in options.items()
        if cls is None or (issubclass(cls, owner) and name in cls.field_specs)
    }
    if "observation_prior" in implied and str(stored.get("standardize")) == "False":
        implied["observation_prior"] = False  # It has no effect, so it takes its default.
    return implied


def get_implied_label(attributes: Mapping[str, Any], path: str) -> str | None:
    """Returns the label that a sweep's `attributes` imply at a dotted `path`, if they imply one."""
    owner_path, _, name = path.rpartition(".")
    implied = IMPLIED_JAX_OPTIONS | get_implied_options(
        {k.removeprefix(f"{owner_path}."): x for k, x in attributes.items()}
    )
    return str(implied[name]) if name in implied else None


def move_schedules(fields: dict[str, Any], like: Any) -> dict[str, Any]:
    """A schedule given as `NAME_lr` was stored as `NAME_schedule`, with a `NAME_lr` of 1."""
    for rate in [name for name in fields if name.endswith("_lr")]:
        schedule = rate.removesuffix("_lr") + "_schedule"
        is_template_rate = callable(getattr(like, rate, None)) and not getattr(like, schedule, None)
        if is_template_rate and fields[rate] == 1 and fields.get(schedule):
            fields = fields | {rate: fields[schedule], schedule: None}
    return fields


def upgrade_custom_networks(arrays: Arrays, template: Any) -> Arrays:
    """They had no dropout key, and had an optimiser state for their statistics too."""
    if not (models := _list_custom_models(template)):
        return arrays
    frozen_suffixes = tuple(
        "." + jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "|")
        for runner, params in models
        for (path, _), is_trainable in zip(
            jax.tree.leaves_with_path(params), runner.layout.is_trainable, strict=True
        )
        if not is_trainable
    )
    expected = get_saved_arrays(template)
    has_dropout_key = any(name.endswith(".dropout_key") for name in arrays)
    if isinstance(template, LinearState) and frozen_suffixes and not has_dropout_key:
        arrays = _remove_frozen_directions(arrays, template, models)
    return {name: x for name, x in expected.items() if name.endswith(".dropout_key")} | {
        name: x
        for name, x in arrays.items()
        if name in expected or not (".optimizer_state." in name and name.endswith(frozen_suffixes))
    }


def _remove_frozen_directions(
    arrays: Arrays, template: LinearState, models: list[tuple[Runner, Any]]
) -> Arrays:
    """A linear agent's w, z and P had entries for the statistics of its actor too."""
    feature_count = template.xi.shape[1]
    masks = [
        np.full(np.size(leaf), is_trainable)
        for runner, params in models
        for leaf, is_trainable in zip(
            jax.tree.leaves(params), runner.layout.is_trainable, strict=True
        )
    ]
    is_kept = np.concatenate([np.ones(feature_count, bool), *masks])
    upgraded, kept = dict(arrays), np.flatnonzero(is_kept)
    for name, example in get_saved_arrays(template).items():
        if name in ("state.xi", "state.trace"):
            # RAC's ξ has only the row of v.
            values = arrays[name].ravel()[kept[: example.size]]
            upgraded[name] = np.pad(values, (0, example.size - len(values))).reshape(example.shape)
        elif name == "state.memory":
            matrix = arrays[name].reshape(math.isqrt(arrays[name].size), -1)
            upgraded[name] = np.array(example)
            upgraded[name][: len(kept), : len(kept)] = matrix[np.ix_(kept, kept)]
    return upgraded


def _list_custom_models(tree: Any) -> list[tuple[Runner, Any]]:
    """Returns the runner and the params of each custom network, those in ensembles included."""
    models = []
    for node in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Weights)):
        match node:
            case Weights(params, Runner() as runner):
                models.append((runner, params))
            case Weights(tuple(params), tuple(statistics)) if len(params) == len(statistics):
                models += _list_custom_models(list(map(Weights, params, statistics)))
    return models
