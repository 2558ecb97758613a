"""Compares the adapter's handling of spaces with Gymnasium's own `flatten` and `contains`."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box

import jaxac
from jaxac import agents, envs
from jaxac.core.layouts import flatten_observation
from tests.envs.adapters.helpers import KEY
from tests.envs.adapters.simulators import BasicEnv, make_space_factory
from tests.marks import mark_slow

NESTED_OBSERVATIONS = spaces.Dict(
    [
        ("z", Box(-1, 1, (2, 3))),
        ("a", spaces.Tuple([spaces.Discrete(3, start=-1), Box(2, 2, ())])),
        ("m", spaces.MultiDiscrete([2, 3], start=[1, 0])),
        ("b", spaces.MultiBinary(2)),
    ],
    seed=0,
)
NESTED_ACTIONS = spaces.Dict(
    [
        ("valve", Box(0.01, 0.1, (2, 2), np.float64)),
        ("arm", spaces.Tuple([Box(1e-3, 1e5, (1,)), Box(0.1, 0.3, (), np.float16)])),
    ]
)


@pytest.mark.parametrize(
    "space",
    [
        NESTED_ACTIONS,
        mark_slow(Box(np.array([0.1, 0.3]), np.array([0.1, 0.7]), dtype=np.float64)),
        mark_slow(Box(0.01, 0.3, (2, 1), np.float16)),
    ],
)
def test_simulator_receives_actions_within_its_space(space):
    factory = make_space_factory(action_space=space)
    env = envs.make(factory)
    state, box = env.reset(KEY)[0], env.action_space
    for action in box.from_unit(-1.0), box.from_unit(1.0), box.high + 1, box.low - np.inf:
        state = env.step(KEY, state, np.float32(action))[0]
    assert len(factory.actions) == 4 and all(action in space for action in factory.actions)
    flat_space = spaces.flatten_space(space)
    for action, bound in zip(factory.actions[:2], (flat_space.low, flat_space.high), strict=True):
        tolerance = 1e-6 * (flat_space.high - flat_space.low)
        assert (abs(spaces.flatten(space, action) - bound) <= tolerance).all()


def test_nested_observation_is_flattened_as_gymnasium_does():
    obs = NESTED_OBSERVATIONS.sample()
    env = envs.make(make_space_factory(NESTED_OBSERVATIONS, obs=obs))
    expected, layout = spaces.flatten(NESTED_OBSERVATIONS, obs), env.get_layouts()[0]
    np.testing.assert_allclose(env.reset(KEY)[1], expected)
    flatten = jax.jit(lambda x: flatten_observation(layout, x, expected.size))
    np.testing.assert_allclose(flatten(obs), expected)
    np.testing.assert_allclose(flatten(expected), expected)


@pytest.mark.slow
def test_trained_acts_in_the_simulators_forms_also_after_loading(tmp_path):
    env = envs.make(make_space_factory(NESTED_OBSERVATIONS, NESTED_ACTIONS))
    agent, obs = agents.DDPG(hidden=(4,), buffer_size=1000), NESTED_OBSERVATIONS.sample()
    trained = jaxac.Trained(agent, agent.init(KEY, env), env)
    flat_obs = jnp.asarray(spaces.flatten(NESTED_OBSERVATIONS, obs))
    expected = env.action_space.from_unit(agent.mean_action(trained.state, flat_obs))
    trained.save(tmp_path / "agent.npz")
    for each in trained, jaxac.Trained.load(tmp_path / "agent.npz"):
        action = jax.device_get(each.act(obs))
        assert action in NESTED_ACTIONS
        np.testing.assert_allclose(spaces.flatten(NESTED_ACTIONS, action), expected, rtol=1e-3)
    with pytest.raises(ValueError, match="dict with the keys"):
        trained.act({"z": obs["z"]})


class CustomSpace(gymnasium.Space):
    pass


@pytest.mark.parametrize(
    "options, message",
    [
        ({"action_space": Box(0, 1, (1,), np.int8)}, "dtype int8"),
        ({"action_space": spaces.Tuple([Box(0, 1), spaces.Discrete(2)])}, "Discrete action space"),
        ({"action_space": Box(0, np.inf)}, "action space must have finite bounds"),
        ({"observation_space": spaces.Sequence(Box(0, 1))}, "Sequence observation space"),
        ({"observation_space": spaces.Graph(Box(0, 1), None)}, "Graph observation space"),
        ({"observation_space": spaces.Dict(x=CustomSpace())}, "CustomSpace observation space"),
    ],
)
def test_unsupported_space_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        envs.make(make_space_factory(**options))


def test_clip_action_has_the_bounds_that_it_clips_to():
    env = envs.make(lambda: gymnasium.wrappers.ClipAction(BasicEnv()))
    assert (env.action_space.low.tolist(), env.action_space.high.tolist()) == ([-1], [1])


def test_observations_outside_the_space_are_reported_without_extra_steps():
    simulator = make_space_factory(obs=np.float32([300]))
    with pytest.warns(UserWarning, match=r"observation 0 is 300, with bounds \[0, 1\]"):
        jaxac.train(jax.random.key(0), agents.SEGAC(), envs.make(simulator), steps=25)
    assert len(simulator.actions) == 25
