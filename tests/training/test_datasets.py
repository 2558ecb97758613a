import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxac
from jaxac import Box, Transition, agents, envs
from jaxac.agents.neural.records import Record
from jaxac.training.datasets import check_dataset, convert_to_unit_actions

KEY, ENV = jax.random.key(0), envs.Pendulum()
OBS, ZEROS = np.arange(12.0).reshape(4, 3), np.zeros(4)
DATA = Transition(OBS, np.array([[-2.0], [0], [1], [2]]), -OBS[:, 0], OBS + 1, ZEROS > 0, ZEROS > 0)


@pytest.mark.parametrize(
    "changes",
    [
        {"action": DATA.action[:, 0]},
        {"reward": DATA.reward[:, None]},
        {"obs": OBS.astype(int), "next_obs": (OBS + 1).tolist()},
        {"obs": jnp.asarray(OBS, jnp.bfloat16)},
        {"terminated": False, "truncated": None},
        {"terminated": ZEROS},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_equivalent_forms_give_same_records(changes):
    records = check_dataset(DATA._replace(**changes), None, ENV)
    for actual, expected in zip(records[:5], DATA[:5], strict=True):
        np.testing.assert_array_equal(actual, expected.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"reward": [0, 1, np.nan, np.inf]}, r"reward must be finite.*row 2 is nan \(2 of 4"),
        ({"next_obs": OBS * 1e300}, "next_obs must be finite as float32; row 0"),
        ({"obs": OBS[:, :2]}, r"obs must have shape \(4, 3\).*got \(4, 2\)"),
        ({"next_obs": OBS.T}, r"next_obs must have shape \(4, 3\)"),
        ({"action": ZEROS[:3]}, r"action must have shape \(4, 1\)"),
        ({"action": 0.0}, r"action must have shape \(4, 1\)"),
        ({"action": [0, 2.1, 0, 0]}, r"task's units.*row 1 is \[2.1\]"),
        ({"terminated": [0, 0, 0, 0.5]}, "terminated must be boolean; row 3"),
        ({"terminated": None}, "terminated must be an array of real numbers"),
        ({"reward": list("abcd")}, "reward must be an array of real numbers"),
        ({"obs": OBS[:0]}, "at least one row"),
    ],
)
def test_invalid_transitions_are_rejected(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.train_offline(KEY, agents.DDPG(), ENV, DATA._replace(**changes), update_count=1)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"agent": agents.SEGAC()}, "replay buffer.*got SEGAC"),
        ({"agent": agents.NFAC()}, "replay buffer.*got NFAC"),
        ({"update_count": 0}, "update_count"),
        ({"update_count": 1.5}, "update_count"),
        ({"eval_env": ENV}, "eval_every"),
        ({"log_prob": ZEROS[:2]}, r"log_prob must have shape \(4,\)"),
        ({"log_prob": -np.inf}, "log_prob must be finite"),
        ({"transitions": DATA._asdict()}, "jaxac.Transition.*dict"),
        ({"transitions": jaxac.Trajectory(*DATA, ZEROS)}, r"to_transitions\(env\)"),
        ({"state": agents.SEGAC().init(KEY, envs.MountainCar())}, "DDPGState"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    defaults = {"agent": agents.DDPG(), "env": ENV, "transitions": DATA, "update_count": 1}
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.train_offline(KEY, **defaults | arguments)


@given(st.floats(-10, 10), st.floats(0.5, 10), st.floats(0, 1))
def test_unit_conversion_inverts_from_unit_and_preserves_uniform_density(low, extent, fraction):
    space = Box([low, -3], [low + extent, 3])
    action = (space.low + fraction * space.extent)[None]
    records = Record(None, action, ZEROS[:1], None, None, -np.log([6 * extent]))
    converted = convert_to_unit_actions(records, space)
    np.testing.assert_allclose(space.from_unit(converted.action), action, atol=1e-5)
    default = convert_to_unit_actions(records._replace(log_prob=None), space)
    np.testing.assert_allclose([converted.log_prob, default.log_prob], np.log(1 / 4), atol=1e-5)


def test_to_transitions_keeps_valid_steps_in_task_units():
    valid = np.array([[True, False], [True, True]])
    fields = (x.reshape(2, 2, *x.shape[1:]) for x in DATA)
    transitions = jaxac.Trajectory(*fields, valid).to_transitions(ENV)
    np.testing.assert_array_equal(transitions.obs, OBS[[0, 2, 3]])
    np.testing.assert_array_equal(transitions.action, [[-2], [2], [2]])
