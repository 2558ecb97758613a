"""Agents that jaxac 0.3.0 saved after 60 steps on PuddleWorld. They must never be regenerated."""

import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from jaxac import Trained
from tests.marks import mark_slow_except

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1" / "agents"
OBSERVATIONS = np.float32([[0.2, 0.4], [0.3, 0.6]])
EXPECTED_ACTIONS = json.loads((DATA_DIRECTORY / "actions.json").read_text())
FIELD_PREFIXES = {
    "observation_statistics": "state.seen",
    "is_fit_due": "state.own",
    "target_actor": "state.own.actor",
    "target_critic": "state.own.critic",
    "update_count": "state.own.updates",
    "log_temperature": "state.own.log_temperature",
    "temperature_optimizer_state": "state.own.optimizer_state",
}
"""The fields that are not stored under their own names."""


def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.mark.parametrize(
    "name", mark_slow_except(EXPECTED_ACTIONS, "RLSEGAC", "TD3", "SAC", "NFAC")
)
def test_stored_agent_loads_acts_and_saves_same_state(tmp_path, name):
    path = DATA_DIRECTORY / f"{name}.npz"
    trained, stored = Trained.load(path), read_arrays(path)
    assert type(trained.agent).__name__ == name

    prefixes = FIELD_PREFIXES | (
        {"target_critic": "state.own.target_critic"} if name == "SAC" else {}
    )
    loaded = {
        prefixes.get(field, f"state.{field}")
        + "".join(f".{jax.tree_util.keystr([key], simple=True)}" for key in leaf_path): leaf
        for field, value in trained.state._asdict().items()
        if field != "buffer"
        for leaf_path, leaf in jax.tree.leaves_with_path(value)
    }
    chex.assert_trees_all_equal(loaded | {"state_spec": stored["state_spec"]}, stored, strict=True)

    with jax.default_matmul_precision("highest"):
        actions = [trained.act(obs) for obs in OBSERVATIONS]
    np.testing.assert_allclose(actions, EXPECTED_ACTIONS[name], rtol=1e-5)

    trained.save(tmp_path / "agent.npz")
    saved = read_arrays(tmp_path / "agent.npz") | {"state_spec": stored["state_spec"]}
    chex.assert_trees_all_equal({name: saved[name] for name in stored}, stored, strict=True)
    assert Trained.load(tmp_path / "agent.npz").agent == trained.agent


def test_stored_agents_keep_their_original_settings():
    denfac, td3 = (Trained.load(DATA_DIRECTORY / f"{name}.npz").agent for name in ("DENFAC", "TD3"))
    assert (denfac.reward_scale, denfac.importance_weight) == (1, "truncated")
    assert denfac.observation_prior and denfac.max_fit_interval is None
    assert (td3.reward_scale, td3.standardize, td3.observation_prior) == (1, False, False)
