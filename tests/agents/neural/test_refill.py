"""A loaded agent has an empty buffer, and must not learn from it until it has refilled."""

from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac import Trained, Transition, agents
from tests.marks import mark_slow_except
from tests.probes import Constant

KEY, STEP_COUNT = jax.random.key(0), 70
DATA_DIRECTORY = Path(__file__).parents[2] / "data" / "format-1" / "agents"
SMALL_OPTIONS = {"hidden": (), "actor_hidden": (), "warmup_steps": 5, "batch_size": 2}


def get_learned_arrays(state):
    return state.actor, state.critic, state.scaler


@jax.jit
def find_first_update(agent, state):
    """Returns the number of the first of `STEP_COUNT` one-step episodes that changes the agent."""

    def update_once(state, obs):
        step = Transition(obs, agent.act(KEY, state, obs), 1.0, obs, True, False)
        updated, _ = agent.update(KEY, state, step)
        differences = jax.tree.map(jnp.not_equal, *map(get_learned_arrays, (state, updated)))
        return updated, jnp.array([x.any() for x in jax.tree.leaves(differences)]).any()

    observations = jax.random.uniform(KEY, (STEP_COUNT, len(state.scaler.mean)))
    return 1 + jax.lax.scan(update_once, state, observations)[1].argmax()


def reload_agent(path, agent, **changes):
    state = agent.init(KEY, Constant())._replace(**changes)
    Trained(agent, state, Constant()).save(path, overwrite=True)
    return Trained.load(path).state


@pytest.mark.parametrize(
    "family", mark_slow_except([agents.DDPG, agents.SAC, agents.DENFAC], agents.DDPG)
)
def test_loaded_agent_waits_for_lost_records_up_to_refill_steps(tmp_path, family):
    agent = family(**SMALL_OPTIONS, buffer_size=60, refill_steps=40)
    for saved_steps, expected in (25, 25), (10**6, 40):
        state = reload_agent(tmp_path / "agent", agent, steps=jnp.int32(saved_steps))
        assert find_first_update(agent, state) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TD3", "DENFAC"])
def test_agent_from_earlier_release_waits_for_refill(name):
    agent, state, _ = Trained.load(DATA_DIRECTORY / f"{name}.npz")
    assert find_first_update(agent, state) == min(60, agent.buffer_size) > agent.warmup_steps


@pytest.mark.parametrize("family", [agents.DENFAC, agents.NFAC])
def test_fit_that_was_due_at_saving_is_dropped(tmp_path, family):
    agent = family(hidden=(), actor_hidden=())
    state = reload_agent(tmp_path / "agent", agent, steps=jnp.int32(999), is_fit_due=np.True_)
    assert not agent.fit_due(state)


@pytest.mark.slow
def test_explicit_fit_leaves_loaded_agent_unchanged(tmp_path):
    agent = agents.DENFAC(**SMALL_OPTIONS, buffer_size=60)
    state = reload_agent(tmp_path / "agent", agent, steps=jnp.int32(999))
    fitted = jax.jit(agents.DENFAC.fit)(agent, KEY, state)
    chex.assert_trees_all_equal(get_learned_arrays(fitted), get_learned_arrays(state))
