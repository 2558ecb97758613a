"""Helpers shared by the adapter tests."""

import jax
import jax.numpy as jnp
from click.testing import CliRunner

import jaxac
from jaxac.cli import main
from tests.probes import Recorder

KEY = jax.random.key(0)


def record_transitions(env, steps, **options):
    """Trains a `Recorder`, and returns its transitions and the metrics."""
    (_, transitions), metrics = jaxac.train(
        KEY, Recorder(capacity=steps), env, steps=steps, **options
    )
    return jax.device_get(transitions), metrics


def assert_cli_sweep_succeeds(arguments):
    result = CliRunner().invoke(main, f"sweep {arguments} --steps 40 --seeds 2")
    assert result.exit_code == 0, result.output
    run_count, diverged_count = result.stdout.split("Best")[0].split()[-2:]
    assert (run_count, diverged_count) == ("2", "0")


def assert_cli_rejects(env_name, message):
    result = CliRunner().invoke(main, f"sweep td3 {env_name} --steps 10")
    assert result.exit_code == 2 and message in result.stderr


class LinearAgent(jaxac.Agent):
    """Its action is `gain` times the sum of the observation. It compiles quickly."""

    gain: float = 1.0

    def init(self, key, env):
        return jnp.zeros(env.action_space.size)

    def mean_action(self, state, obs):
        return state + self.gain * obs.sum(-1, keepdims=True)

    def noise(self, key, state, shape=()):
        return jnp.zeros(shape)

    def explore(self, noise, state, obs):
        return self.mean_action(state, obs)

    def learn(self, key, state, step):
        return state, {}


def evaluate_once(env, gain=1.0):
    agent = LinearAgent(gain=gain)
    return float(jaxac.evaluate(KEY, agent, agent.init(KEY, env), env, episodes=1)[0])
