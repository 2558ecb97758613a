"""The studies of `presets.GENERAL` and `agents.XQC`: their agents, tasks, seeds and budgets."""

from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

import jaxac
from jaxac import agents, envs, presets

GENERAL = presets.GENERAL
FIRST_SEED = 10
"""The preset was designed with seeds below this one, and from 1000 on."""
MUJOCO_TASKS = "HalfCheetah-v4", "Hopper-v4", "Walker2d-v4", "Ant-v4"
PAPER_TASKS = "MountainCar", "PuddleWorld", "CartPole", "Acrobot"
HELD_OUT_TASKS = (
    "InvertedDoublePendulum-v5",
    "Reacher-v5",
    "MountainCarContinuous-v0",
    "LinearQuadratic",
)
ABLATION_TASKS = "HalfCheetah-v4", "MountainCar"
COMPONENTS = {
    name: getattr(GENERAL, name)
    for name in (
        *("normalization", "unit_weights", "atom_count", "n_step", "recency_exponent"),
        *("max_noise_repeat", "random_steps", "sparse_random_steps"),
    )
}
FITTED = agents.DENFAC(
    **{name: getattr(GENERAL, name) for name in ("hidden", "actor_hidden", "discount")},
    fit_every=200,
    iterations=20,
)
"""It has GENERAL's networks, and as many optimiser steps of each for each environment step."""

ABLATIONS = {
    "GENERAL": GENERAL,
    "scalar critic": GENERAL.replace(atom_count=None, reward_normalization="bounded_return_std"),
    "no batch normalisation": GENERAL.replace(normalization="none"),
    "no unit-length weights": GENERAL.replace(unit_weights=False),
    # With a root mean square of 1, returns are within about 1 / (1 - discount).
    "no return normalisation": GENERAL.replace(reward_normalization="rms", max_value=200),
    "one-step targets": GENERAL.replace(n_step=1),
    "no held noise": GENERAL.replace(max_noise_repeat=1),
    "no sparsity detection": GENERAL.replace(sparse_random_steps=None),
    "no random steps": GENERAL.replace(random_steps=0, sparse_random_steps=None),
    "uniform replay": GENERAL.replace(recency_exponent=1),
    "no actor average": GENERAL.replace(actor_average_rate=1),
    "DENFAC": FITTED,
    "DENFAC with the components": FITTED.replace(
        **COMPONENTS, actor_lr=GENERAL.actor_lr, critic_lr=GENERAL.critic_lr, saturation_cost=1e-4
    ),
}


class Study(NamedTuple):
    agents: dict[str, jaxac.Agent]
    tasks: tuple[str, ...]
    """Each is the name of a built-in environment, or a Gymnasium id."""
    options: dict[str, Any]

    def run(self, output_directory: Path, **options: Any) -> xr.Dataset:
        named_envs = {name: make_env(name) for name in self.tasks}
        return jaxac.sweep(self.agents, named_envs, out=output_directory, **self.options | options)


def make_options(
    seed_count: int, steps: int, eval_count: int, eval_episodes: int
) -> dict[str, Any]:
    evaluation = {"eval_every": steps // eval_count, "eval_episodes": eval_episodes}
    return {"seeds": range(FIRST_SEED, FIRST_SEED + seed_count), "steps": steps} | evaluation


ONLY_GENERAL: dict[str, jaxac.Agent] = {"GENERAL": GENERAL}
STUDIES = {
    "mujoco": Study(ONLY_GENERAL, MUJOCO_TASKS, make_options(5, 100_000, 10, 5)),
    "zhang2016": Study(ONLY_GENERAL, PAPER_TASKS[:2], make_options(10, 20_000, 10, 1)),
    "zimmer2016": Study(ONLY_GENERAL, PAPER_TASKS[2:], make_options(10, 30_000, 10, 50)),
    "held-out": Study(
        {"GENERAL": GENERAL, "SAC": agents.SAC()}, HELD_OUT_TASKS, make_options(5, 10_000, 5, 10)
    ),
    "ablation": Study(ABLATIONS, ABLATION_TASKS, make_options(5, 8000, 4, 2)),
    "xqc": Study({"XQC": agents.XQC()}, ("HalfCheetah-v4",), make_options(5, 50_000, 5, 2)),
}


def make_env(name: str) -> jaxac.Env:
    return getattr(envs, name)() if hasattr(envs, name) else envs.make(f"gymnasium:{name}")
