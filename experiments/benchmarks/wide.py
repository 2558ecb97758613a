"""Times jaxac on one core, varying one factor at a time. Times are in µs per step.

The `gymnax` study requires gymnax, and runs only when named.
"""

from collections.abc import Callable
from typing import Any

import click
import jax
import pandas as pd

import jaxac
from experiments.benchmarks.cores import pin_to_one_core
from experiments.benchmarks.timing import time_repeated_calls
from experiments.script import print_table
from jaxac import Agent, Env, agents, envs, features, networks, policies
from jaxac.agents.linear.base import LinearAgent

Case = tuple[Agent, Env, int]
"""An agent, an environment, and the number of steps to time."""


def make_python_loop(agent: Agent, env: Env, steps: int) -> Callable[[], Any]:
    """Returns a Python loop over `act`, `step` and `update`, as in docs/composing.md."""
    keys = list(jax.random.split(jax.random.key(0), steps))
    step_env = jax.jit(lambda key, state, a: env.step(key, state, env.action_space.from_unit(a)))

    def run_loop() -> Any:
        state, (env_state, obs) = agent.init(keys[0], env), env.reset(keys[0])
        for t, key in enumerate(keys, 1):
            action = agent.act(key, state, obs)
            env_state, next_obs, reward, terminated = step_env(key, env_state, action)
            transition = jaxac.Transition(
                obs, action, reward, next_obs, terminated, t % env.max_steps == 0
            )
            (state, _), obs = agent.update(key, state, transition, in_place=True), next_obs
        return state

    return run_loop


def time_case(case: Case, interfaces: tuple[str, ...]) -> dict[str, float]:
    agent, env, steps = case
    python_loop_steps = min(steps, 1000)
    calls = {
        "train": lambda: jaxac.train(jax.random.key(0), agent, env, steps=steps),
        "sweep": lambda: jaxac.sweep(agent, env, seeds=1, steps=steps, progress=False),
        "by hand": make_python_loop(agent, env, python_loop_steps),
    }
    row = {}
    for name in interfaces:
        seconds, compile_seconds = time_repeated_calls(calls[name])
        row[name] = 1e6 * seconds / (python_loop_steps if name == "by hand" else steps)
        row.setdefault("compiling, s", round(compile_seconds, 1))
    jax.clear_caches()
    return {"compiling, s": row.pop("compiling, s"), **row}


def time_cases(cases: dict[str, Case], *interfaces: str) -> pd.DataFrame:
    return pd.DataFrame({name: time_case(case, interfaces) for name, case in cases.items()}).T


def time_agents() -> pd.DataFrame:
    cases = {}
    for name in agents.__all__:
        if isinstance(agent := getattr(agents, name)(), LinearAgent):
            agent = agent.make_undiscounted()
            cases[name] = agent, envs.PuddleWorld(), 30_000 if "RLS" in name else 1_000_000
        elif name != "XQC":  # general.py times it.
            cases[name] = agent, envs.Pendulum(), 1000 if "Published" in name else 2000
    return time_cases(cases, "train", "sweep", "by hand")


def time_components() -> pd.DataFrame:
    changes: dict[str, dict[str, Any]] = {
        **{f"RBF, {n * n}": {"features": features.RBF(per_dimension=n)} for n in (5, 13, 23, 50)},
        "Fourier, 64": {"features": features.Fourier()},
        "RandomFourier, 256": {"features": features.RandomFourier()},
        "RandomFourier, 2500": {"features": features.RandomFourier(size=2500)},
        "TileCoding, 392": {"features": features.TileCoding()},
        "BestOfGaussians": {"policy": policies.BestOfGaussians()},
        "TruncatedGaussian": {"policy": policies.TruncatedGaussian()},
        "learn_std": {"learn_std": True},
        "network of 8": {"actor_network": networks.MLP(hidden=(8,)), "actor_lr": 1e-4},
    }
    env, small_rates = (
        envs.PuddleWorld(),
        {"actor_lr": 1e-4, "critic_lr": 1e-3},
    )  # No case diverges.
    cases = {
        f"SEGAC, {k}": (agents.SEGAC.make_undiscounted(**small_rates | v), env, 200_000)
        for k, v in changes.items()
    }
    for n, steps in (5, 100_000), (13, 10_000), (23, 500), (50, 64):
        agent = agents.RLSEGAC.make_undiscounted(features=features.RBF(per_dimension=n))
        cases[f"RLSEGAC, RBF, {n * n}"] = agent, env, steps
    return time_cases(cases, "train", "sweep")


def time_action_sizes() -> pd.DataFrame:
    workloads = (
        (agents.SEGAC.make_undiscounted(actor_lr=1e-4, critic_lr=1e-3), 100_000),
        (agents.SAC(), 2000),
    )
    cases = {
        f"{type(agent).__name__}, {n}": (agent, envs.LinearQuadratic(actuators=n), steps)
        for agent, steps in workloads
        for n in (1, 6, 21, 64)
    }
    return time_cases(cases, "train", "sweep")


def time_buffer_sizes() -> pd.DataFrame:
    cases = {
        f"{cls.__name__}, {size:,}": (cls(buffer_size=size), envs.Pendulum(), 2000)
        for cls in (agents.TD3, agents.DENFAC)
        for size in (10**4, 10**6)
    }
    return time_cases(cases, "train", "sweep", "by hand")


def time_adapters(*names: str) -> pd.DataFrame:
    """Times the built-in Pendulum, and the environments that `envs.make` creates from `names`."""
    tasks = {"built in": envs.Pendulum()} | {name: envs.make(name) for name in names}
    linear = agents.SEGAC.make_undiscounted(
        features=features.RandomFourier(), actor_lr=1e-4, critic_lr=1e-3
    )
    cases = {
        f"{type(agent).__name__}, {name}": (agent, env, steps)
        for agent, steps in ((linear, 10_000), (agents.TD3(), 2000))
        for name, env in tasks.items()
    }
    return time_cases(cases, "train", "sweep")


def time_run_counts() -> pd.DataFrame:
    def time_run_count(run_count: int) -> dict[str, float]:
        agent, env, keys = agents.SEGAC.make_undiscounted(), envs.PuddleWorld(), jax.random.key(0)
        train_batch = jax.jit(jax.vmap(lambda key: jaxac.train(key, agent, env, steps=1000)[1]))
        calls = {
            "vmap(train)": lambda: train_batch(jax.random.split(keys, run_count)),
            "sweep": lambda: jaxac.sweep(agent, env, seeds=run_count, steps=1000, progress=False),
        }
        return {
            name: 1e3 * time_repeated_calls(call, 1)[0] / run_count for name, call in calls.items()
        }

    return pd.DataFrame({f"{n:,} of 1,000 steps": time_run_count(n) for n in (1, 30, 30_000)}).T


STUDIES: dict[str, Callable[[], pd.DataFrame]] = {
    "every_agent": time_agents,
    "parts": time_components,
    "actions": time_action_sizes,
    "buffers": time_buffer_sizes,
    "adapters": lambda: time_adapters("gymnasium:Pendulum-v1", "playground:PendulumSwingup"),
    "runs": time_run_counts,
    "gymnax": lambda: time_adapters("gymnax:Pendulum-v1"),
}
DEFAULT_STUDIES = tuple(name for name in STUDIES if name != "gymnax")


@click.command(help=__doc__)
@click.argument("studies", nargs=-1, type=click.Choice(list(STUDIES)))
@pin_to_one_core()
def main(studies: tuple[str, ...]) -> None:
    for name in studies or DEFAULT_STUDIES:
        print_table(name, STUDIES[name]())


if __name__ == "__main__":
    main()
