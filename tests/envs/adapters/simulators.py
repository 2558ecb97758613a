"""Small Gymnasium environments for the adapter's tests."""

import ctypes
import os
import sys
import threading
import warnings
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class BasicEnv(gymnasium.Env):
    """Observes 0.5 and pays `reward`. It never ends an episode."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return np.float32([0.5]), {}

    def step(self, action):
        return np.float32([0.5]), float(np.sum(self.reward)), False, False, {}


class ProbeEnv(gymnasium.Env):
    """Logs its calls, and pays its count of resets. Tests patch it, and so share its programs."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))
    open_instances: ClassVar[set] = set()
    threads: ClassVar[set] = set()
    seeds: ClassVar[list] = []
    actions: ClassVar[list] = []
    max_instance_count = 100

    def __init__(self):
        if len(self.open_instances) >= self.max_instance_count:
            raise OSError("the port is in use")
        self.reset_count = 0
        self.open_instances.add(self)
        self.threads.add(threading.get_ident())

    def reset(self, *, seed=None, options=None):
        self.reset_count += 1
        self.seeds.append(seed)
        self.threads.add(threading.get_ident())
        return np.float32([0.5]), {}

    def step(self, action):
        self.actions.append(action)
        self.threads.add(threading.get_ident())
        return self.compute_observation(), self.reset_count, False, False, {}

    def compute_observation(self):
        return np.float32([0.5])

    def close(self):
        self.open_instances.remove(self)
        self.threads.add(threading.get_ident())


def make_space_factory(observation_space=None, action_space=None, obs=None):
    """Returns a class with the given spaces, which observes `obs`, and lists its actions."""

    class SpaceEnv(gymnasium.Env):
        actions: ClassVar[list] = []

        def reset(self, *, seed=None, options=None):
            return (np.float32([0.5]) if obs is None else obs), {}

        def step(self, action):
            self.actions.append(action)
            return self.reset()[0], 0.0, False, False, {}

    SpaceEnv.observation_space = observation_space or BasicEnv.observation_space
    SpaceEnv.action_space = action_space or BasicEnv.action_space
    return SpaceEnv


class DriftEnv(gymnasium.Env):
    """A seeded random walk that the action shifts. `failure` happens at step `failure_step`.

    It happens only if the run's first observation is positive, unless `always_fails`.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def __init__(self, scale=1.0, failure="", failure_step=25, always_fails=False):
        self.scale, self.failure, self.failure_step = scale, failure, failure_step
        self.must_fail, self.step_count = always_fails or None, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=1)
        if self.must_fail is None:
            self.must_fail = bool(self.position[0] > 0)
        return self.position, {}

    def step(self, action):
        self.step_count += 1
        failure = os.environ.get("DRIFT_FAILURE", self.failure)
        if failure and self.must_fail and self.step_count == self.failure_step:
            FAILURES[failure]()
        self.position = self.position + 0.1 * (action + self.np_random.normal(size=1))
        return self.position, self.scale * self.position[0], False, False, {}


FAILURES = {
    "exception": lambda: 1 / 0,
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "exit": lambda: os._exit(3),
    "system_exit": lambda: sys.exit(4),
    "warning": lambda: warnings.warn("the solver is slow", FutureWarning, stacklevel=1),
}
