"""A Gymnasium constructor's arguments, in `replace` and as grid keys."""

import pickle

import numpy as np
import pytest

import jaxac
from jaxac import analysis, envs
from jaxac.envs.adapters.snapshots import is_shared_state
from jaxac.sweeps.planning.grid import expand_grid
from tests.envs.adapters.helpers import LinearAgent
from tests.envs.adapters.simulators import BasicEnv
from tests.sweeps.helpers import run_sweep

AGENT, LOG, SCALE = LinearAgent(), [], 2


class DerivedEnv(BasicEnv):
    def __init__(self, gain=3.0, mode=None, **options):
        super().__init__(**options)
        self.gain, self.mode = gain, mode


def construct_simulator(env):
    return env.simulator.construct_env().unwrapped


def test_replace_sets_an_option_and_keeps_the_others():
    base = envs.make(DerivedEnv, gain=4.0, max_steps=7)
    env = base.replace(max_steps=5).replace(reward=np.int64(2)).replace(mode="fast")
    simulator = construct_simulator(env)
    assert (simulator.gain, simulator.reward, simulator.mode, env.max_steps) == (4, 2, "fast", 5)
    assert type(env.reward) is float and construct_simulator(base).reward == 1
    assert env == base.replace(mode="fast", reward=2.0, max_steps=5) != env.replace(reward=3.0)
    assert pickle.loads(pickle.dumps(env)) == env


def test_misspelt_option_gets_its_nearest_name():
    env = envs.make(DerivedEnv)
    with pytest.raises(TypeError, match="no option 'rewrd'; did you mean 'reward'"):
        env.replace(rewrd=1)
    with pytest.raises(ValueError, match=r"'rewrd' is not an option.*did you mean 'reward'"):
        expand_grid(AGENT, env, None, {"rewrd": [1, 2]})


def test_bare_key_prefers_the_agent_and_unswept_options_add_no_attribute():
    env = envs.make(DerivedEnv)
    plan = expand_grid(AGENT, env, None, {"gain": [5.0]})
    assert plan.setups[0].agent.gain == 5 and plan.setups[0].env == env
    assert [name for name in plan.attrs if name.startswith("env")] == ["env", "env.max_steps"]
    grid = [{"env.gain": 5.0, "eval_env.gain": 6.0}, {}]
    first, second = expand_grid(AGENT, env, env, grid).setups
    gains = [construct_simulator(x).gain for x in (first.env, first.eval_env, second.env)]
    assert gains == [5, 6, 3] and first.agent.gain == 1


@pytest.mark.slow
def test_swept_option_is_saved_extended_and_selected(tmp_path):
    env, options = envs.make(DerivedEnv, max_steps=2), {"episodes": 2, "workers": 0}
    run_sweep(AGENT, env, {"reward": [2], "gain": [9.0]}, seeds=2, out=tmp_path, **options)
    grid = {"reward": [2.0, 5.0], "gain": [9.0]}
    results = run_sweep(AGENT, env, grid, seeds=2, out=tmp_path, **options)
    assert results["episode_return"].mean(["gain", "seed", "episode"]).values.tolist() == [4, 10]
    selection = jaxac.select(AGENT, env, grid, stages=[(2, 1)], seeds=2, progress=False, **options)
    for setting in analysis.best(results), selection.setting:
        simulator = construct_simulator(env.replace(**setting))
        assert (simulator.reward, simulator.gain, AGENT.replace(**setting).gain) == (5, 3, 9)


def assign_global(value):
    global SCALE
    SCALE = value


@pytest.mark.parametrize(
    "value, expected",
    [
        (LOG.append, True),
        (lambda x: LOG.append(x), True),
        ({"hooks": [LOG.append]}, True),
        (assign_global, True),
        (LOG, False),
        (lambda x: SCALE * np.tanh(x), False),
        (BasicEnv, False),
        ({"name": "text", "activation": np.tanh, "log": print}, False),
    ],
)
def test_shared_state_is_detected(value, expected):
    assert is_shared_state(value) == expected
