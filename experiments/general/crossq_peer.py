"""Trains SBX's CrossQ with its defaults. It runs in SBX's virtual environment.

The argument is a JSON object with the keywords of `train_until`, whose CSV rows it prints.
"""

import json
import sys

import gymnasium
import numpy as np
from sbx import CrossQ


def evaluate_policy(model: CrossQ, envs: gymnasium.vector.VectorEnv, seed: int) -> float:
    obs, _ = envs.reset(seed=10_000 + envs.num_envs * seed)
    returns, is_running = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
    while is_running.any():
        obs, rewards, *flags, _ = envs.step(model.predict(obs, deterministic=True)[0])
        returns += is_running * rewards
        is_running &= ~np.logical_or(*flags)
    return float(returns.mean())


def train_until(
    env_id: str, seed: int, target_return: float, steps: int, eval_every: int, eval_episodes: int
) -> None:
    """Prints each evaluation's step and mean return, until that reaches `target_return`."""
    model = CrossQ("MlpPolicy", env_id, seed=seed)
    eval_envs = gymnasium.make_vec(env_id, eval_episodes)
    for step in range(eval_every, steps + 1, eval_every):
        model.learn(eval_every, reset_num_timesteps=False)
        print(step, mean_return := evaluate_policy(model, eval_envs, seed), sep=",", flush=True)
        if mean_return >= target_return:
            return


if __name__ == "__main__":
    train_until(**json.loads(sys.argv[1]))
