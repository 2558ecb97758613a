"""Tunes each agent, and then runs the comparison, the ablation and the long runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import jaxac
from experiments import pinned, script
from experiments.zimmer2016.protocol import ABLATIONS, AGENTS, TASKS, Setting, make_candidates
from jaxac import agents, envs

PUBLISHED, UNTUNED = "DENFAC, published", "DENFAC, untuned"
METRICS = ["eval_return", "eval_length", "diverged"]


@dataclass(frozen=True)
class Study:
    """Each sweep is saved under `output_directory`, so that a rerun loads the finished runs."""

    output_directory: Path
    seeds: int = 10
    tuning_seeds: tuple[int, ...] = (1000, 1001, 1002)
    episodes: int = 200

    def run_sweep(self, name: str, *args: Any, **options: Any) -> xr.Dataset:
        budget = {} if "steps" in options else {"episodes": self.episodes, "eval_every": 1}
        defaults = {"seeds": self.seeds, "eval_episodes": 50, **budget}
        return jaxac.sweep(*args, out=self.output_directory / name, **defaults | options)

    def tune_agent(self, task: str, name: str) -> Setting:
        """Returns the candidate with the largest area under its running-maximum score curve."""
        agent, env = AGENTS[name], TASKS[task].env
        grid = make_candidates(TASKS[task], agent)
        if not self.tuning_seeds:
            return grid[4]  # The easier variant, the lower noise, and the default rates.
        results = self.run_sweep(f"{task}/tuning/{name}", agent, env, grid, seeds=self.tuning_seeds)
        score = results["eval_return"]
        if task == "acrobot":  # Rank by steps to the goal first, then by peak height.
            score = score - results["eval_length"]
        running_best = np.maximum.accumulate(score.fillna(score.min()).values, -1)
        return grid[running_best.mean((1, 2)).argmax()]

    def run_comparison(self, task: str) -> xr.Dataset:
        env, results_by_agent = TASKS[task].env, {}
        for name, agent in AGENTS.items():
            results_by_agent[name] = self.run_sweep(
                f"{task}/{name}", agent, env, [self.tune_agent(task, name)]
            )
        results_by_agent[UNTUNED] = self.run_sweep(f"{task}/untuned", pinned.DENFAC, env, [{}])
        results_by_agent[PUBLISHED] = self.run_sweep(
            f"{task}/published", TASKS[task].published_agent, env, [{}]
        )
        return _stack_metrics(
            {name: results.isel(setting=0, drop=True) for name, results in results_by_agent.items()}
        )

    def run_ablation(self, task: str) -> xr.Dataset:
        """Changes one option at a time: of tuned DENFAC, or on Pendulum of the untuned one."""
        if task == "pendulum":
            env, setting, budget = envs.Pendulum(), {}, {"steps": 10_000, "eval_every": 200}
        else:
            env, setting, budget = TASKS[task].env, self.tune_agent(task, "DENFAC"), {}
        ablated_agents = {
            name: pinned.DENFAC.replace(**change) for name, change in ABLATIONS.items()
        }
        baseline = self.run_sweep(f"{task}/DENFAC", pinned.DENFAC, env, [setting], **budget)
        ablations = self.run_sweep(f"{task}/ablation", ablated_agents, env, [setting], **budget)
        results_by_agent = {"DENFAC": baseline} | {
            name: ablations.sel(agent=name, drop=True) for name in ablated_agents
        }
        return _stack_metrics(
            {name: results.isel(setting=0, drop=True) for name, results in results_by_agent.items()}
        )

    def run_defaults(self) -> Iterator[xr.Dataset]:
        """Runs each agent with its defaults on Pendulum: off-policy agents, then on-policy ones."""
        groups = {10_000: "DENFAC FAC DDPG TD3 SAC", 300_000: "CACLA CACLAPlus NFAC NFACPlus"}
        for steps, names in groups.items():
            named_agents = {name: getattr(agents, name)() for name in names.split()}
            budget = {"steps": steps, "eval_every": steps // 50}
            yield self.run_sweep(
                f"pendulum/defaults-{steps}", named_agents, envs.Pendulum(), **budget
            )

    def run_published_budget(self, task: str) -> xr.Dataset:
        """Runs the published settings for the authors' 1,000 episodes, with one row per seed."""
        agent, env = TASKS[task].published_agent, TASKS[task].env
        results = self.run_sweep(f"{task}/long", agent, env, seeds=2, episodes=1000)
        return _stack_metrics(
            {f"seed {s}": results.sel(seed=[s]).drop_vars("seed") for s in range(2)}
        )


def _stack_metrics(named_results: dict[str, xr.Dataset]) -> xr.Dataset:
    return script.stack_results({name: results[METRICS] for name, results in named_results.items()})
