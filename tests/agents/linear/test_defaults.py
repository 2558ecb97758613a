"""The defaults, on tasks that never terminate and on those that do."""

import pytest

import jaxac
from jaxac import agents, envs

pytestmark = pytest.mark.slow
NAMES = "SEGAC", "STAC", "RAC", "INAC", "RLSEGAC", "RLSTAC"


@pytest.mark.parametrize("name", NAMES)
def test_defaults_beat_zero_action_on_task_that_never_terminates(name):
    is_least_squares = name.startswith("RLS")
    env, steps = envs.LinearQuadratic(actuators=1), 30_000 if is_least_squares else 100_000
    options = {"steps": steps, "eval_every": steps, "eval_episodes": 50, "progress": False}
    results = jaxac.sweep(getattr(agents, name)(), env, seeds=2, **options)
    assert (results["eval_return"] > env.optimum()[0] / 3).all()


def test_default_segac_learns_pendulum():
    """A zero action scores about -1200, and a good policy about -150."""
    options = {"steps": 100_000, "eval_every": 100_000, "progress": False}
    results = jaxac.sweep(agents.SEGAC(), envs.Pendulum(), seeds=3, **options)
    assert results["eval_return"].median() > -450


@pytest.mark.parametrize("env, max_length", [(envs.MountainCar(), 250), (envs.PuddleWorld(), 100)])
def test_default_segac_solves_episodic_tasks(env, max_length):
    results = jaxac.sweep(agents.SEGAC(), env, seeds=9, episodes=100, progress=False)
    assert results["episode_length"].sel(episode=100).median() < max_length
