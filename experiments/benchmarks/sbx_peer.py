"""SBX's DDPG, TD3 or SAC on Gymnasium's Pendulum, with the settings that jaxac runs."""

from typing import Any

import gymnasium
import numpy as np
import sbx
from stable_baselines3.common.noise import NormalActionNoise
from worker import parse_options, serve_requests

options = parse_options()
noise = {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.2))}
algorithm_options = {
    "DDPG": {"tau": 0.01, **noise},
    "TD3": {"tau": 0.02, **noise},
    "SAC": {"tau": 0.01},
}


def create_model(seed: int) -> Any:
    model = getattr(sbx, options["name"])(
        "MlpPolicy",
        "Pendulum-v1",
        learning_rate=1e-3,
        buffer_size=options["buffer_size"],
        learning_starts=options["warmup_steps"],
        batch_size=options["batch_size"],
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        **algorithm_options[options["name"]],
    )
    # Each new model recompiles, so the timing starts after its first updates.
    return model.learn(options["warmup_steps"] + 2)


def evaluate_result(model: Any) -> tuple[int, float]:
    envs = gymnasium.make_vec("Pendulum-v1", 128)
    (obs, _), mean_return = envs.reset(seed=0), 0.0
    for _ in range(200):
        obs, rewards, *_ = envs.step(model.predict(obs, deterministic=True)[0])
        mean_return += rewards.mean()
    return options["steps"], mean_return


serve_requests(
    lambda model: model.learn(options["steps"], reset_num_timesteps=False),
    evaluate_result,
    create_model,
)
