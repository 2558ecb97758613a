"""The names under which a state's arrays are stored. They belong to the file format."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax

from jaxac.agents.neural.cacla import CACLAState
from jaxac.agents.neural.ddpg import DDPGState
from jaxac.agents.neural.denfac import DENFACState
from jaxac.agents.neural.nfac import NFACState
from jaxac.agents.neural.sac import SACState
from jaxac.backend.keys import is_key

_NEURAL_NAMES = {"observation_statistics": "seen"}
_STORED_NAMES: dict[type, dict[str, str]] = {
    CACLAState: _NEURAL_NAMES,
    NFACState: {**_NEURAL_NAMES, "is_fit_due": "own"},
    DENFACState: {**_NEURAL_NAMES, "is_fit_due": "own"},
    DDPGState: {
        **_NEURAL_NAMES,
        "target_actor": "own.actor",
        "target_critic": "own.critic",
        "update_count": "own.updates",
    },
    SACState: {
        **_NEURAL_NAMES,
        "target_critic": "own.target_critic",
        "log_temperature": "own.log_temperature",
        "temperature_optimizer_state": "own.optimizer_state",
    },
}
"""Format 1's name for each field that is not stored under its own."""


def flatten_to_arrays(tree: Any) -> dict[str, Any]:
    """Returns each leaf under its stored name, a dotted path. A random key becomes its data."""
    return {name: jax.random.key_data(x) if is_key(x) else x for name, x in _name_leaves(tree)}


def unflatten_from_arrays(arrays: Mapping[str, Any], like: Any) -> Any:
    """The inverse of `flatten_to_arrays`, for a tree with the structure of `like`."""
    leaves = [
        jax.random.wrap_key_data(arrays[name], impl=jax.random.key_impl(x))
        if is_key(x)
        else arrays[name]
        for name, x in _name_leaves(like)
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _name_leaves(tree: Any) -> list[tuple[str, Any]]:
    def rename_fields(node: Any) -> Any:
        if (names := _STORED_NAMES.get(type(node))) is None:
            return node
        return OrderedDict((names.get(field, field), x) for field, x in node._asdict().items())

    renamed = jax.tree.map(rename_fields, tree, is_leaf=lambda x: type(x) in _STORED_NAMES)
    return [
        (jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "|"), x)
        for path, x in jax.tree.leaves_with_path(renamed)
    ]
