"""MushroomRL's regular-gradient actor-critic, on Zhang et al.'s mountain car and features."""

import math

import numpy as np
from mushroom_rl.algorithms.actor_critic import StochasticAC
from mushroom_rl.approximators import Regressor
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.policy import GaussianPolicy
from mushroom_rl.utils.dataset import compute_J
from mushroom_rl.utils.spaces import Box
from worker import parse_options, serve_requests

LOW, HIGH = np.array([-1.5, -0.07]), np.array([0.5, 0.07])
CENTRES = np.indices((10, 10)).reshape(2, -1)


class MountainCar(Environment):
    def reset(self, state: None = None) -> np.ndarray:
        self.state = np.array([-0.5, 0.0])
        return self.state

    def step(self, action: np.ndarray) -> tuple:
        x, v = self.state
        v += 0.001 * min(max(action[0], -1), 1) - 0.0025 * math.cos(3 * x)
        v = min(max(v, -0.07), 0.07)
        x = min(max(x + v, -1.5), 0.5)
        self.state = np.array([x, v if x > -1.5 else 0])
        return self.state, 100 if x >= 0.5 else -1, x >= 0.5, {}


def compute_rbf_features(state: np.ndarray) -> np.ndarray:
    """Computes the RBFs in one NumPy expression; MushroomRL's take one Python call each."""
    position = 9 * (state.ravel() - LOW) / (HIGH - LOW)
    return np.exp(-((position[:, None] - CENTRES) ** 2).sum(0))


def train(seed: int) -> list:
    np.random.seed(seed)
    options, features = parse_options(), Features(n_outputs=100, function=compute_rbf_features)
    env = MountainCar(MDPInfo(Box(LOW, HIGH), Box(-np.ones(1), np.ones(1)), 1.0, 1000))
    mean = Regressor(LinearApproximator, input_shape=(100,), output_shape=(1,))
    rates = options["actor_lr"], options["critic_lr"], options["trace_decay"]
    agent = StochasticAC(env.info, GaussianPolicy(mean, np.eye(1)), *rates, features, features)
    transitions: list = []
    core = Core(agent, env, callback_step=transitions.extend)
    core.learn(n_episodes=options["episodes"], n_steps_per_fit=1, quiet=True)
    return transitions


serve_requests(train, lambda transitions: (len(transitions), np.mean(compute_J(transitions)[-10:])))
