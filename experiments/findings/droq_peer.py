"""Trains SBX's DroQ on Pendulum-v1 until it scores -200. It runs in SBX's virtual environment.

The arguments are the seeds, the updates per step, the discount, the learning rate and the warm-up
steps. For each seed it prints the step count, and the seconds excluding evaluation.
"""

import json
import sys
import time

import gymnasium
import numpy as np
from sbx import SAC

EVAL_INTERVAL, MAX_STEPS, EVAL_EPISODES = 100, 3000, 50


def evaluate_policy(model: SAC, seed: int) -> float:
    envs = gymnasium.make_vec("Pendulum-v1", EVAL_EPISODES)
    (obs, _), mean_return = envs.reset(seed=EVAL_EPISODES * seed), 0.0
    for _ in range(200):
        obs, rewards, *_ = envs.step(model.predict(obs, deterministic=True)[0])
        mean_return += rewards.mean()
    return mean_return


def train_until_solved(
    seed: int, updates_per_step: int, discount: float, learning_rate: float, warmup_steps: int
) -> list[float]:
    # DroQ, as SBX defines it: SAC with dropout, layer normalisation and one actor update a step.
    networks = {"dropout_rate": 0.01, "layer_norm": True, "net_arch": [64, 64]}
    options = {
        "gradient_steps": updates_per_step,
        "policy_delay": updates_per_step,
        "batch_size": 128,
    }
    options |= {"gamma": discount, "learning_rate": learning_rate, "learning_starts": warmup_steps}
    model, seconds = (
        SAC("MlpPolicy", "Pendulum-v1", seed=seed, policy_kwargs=networks, **options),
        0.0,
    )
    for steps in range(EVAL_INTERVAL, MAX_STEPS + 1, EVAL_INTERVAL):
        start_time = time.perf_counter()
        model.learn(EVAL_INTERVAL, reset_num_timesteps=False)
        seconds += time.perf_counter() - start_time
        if evaluate_policy(model, seed) >= -200:
            return [steps, seconds]
    return [np.inf, seconds]


if __name__ == "__main__":
    seeds, *settings = map(json.loads, sys.argv[1:])
    for seed in seeds:
        print(json.dumps(train_until_solved(seed, *settings)), flush=True)
