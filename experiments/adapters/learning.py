"""TD3 and DENFAC on Gymnasium's HalfCheetah, and SEGAC on gymnax's MountainCarContinuous."""

from pathlib import Path

from matplotlib.figure import Figure

import jaxac
from experiments import pinned, script
from jaxac import agents, analysis, envs, policies

CHEETAH = "gymnasium:HalfCheetah-v5"
BUDGET = {"steps": 50_000, "eval_every": 5000, "eval_episodes": 2}
DENFAC = pinned.DENFAC.replace(
    actor_lr=1e-3, critic_lr=3e-3, fit_every=250, policy=policies.TruncatedGaussian(std=0.3)
)
CANDIDATES = {
    "TD3": (pinned.TD3, {"warmup_steps": [500, 5000], "normalization": ["none", "layer"]}),
    "DENFAC": (
        DENFAC.replace(actor_hidden=None),
        {"warmup_steps": [500, 5000], "importance_weight": ["truncated", "none"]},
    ),
}


@script.make_command("adapters")
def main(output_directory: Path) -> Figure:
    """Tunes each neural agent on one seed, and reports five held-out seeds."""
    results_by_agent, selection_options = (
        {},
        {"stages": [(1, 1)], "metric": "eval_return", "at": slice(40_000, None)},
    )
    for name, (agent, grid) in CANDIDATES.items():
        options = {"seeds": 5, "out": output_directory / name, **selection_options, **BUDGET}
        selection = jaxac.select(agent, envs.make(CHEETAH), grid, **options)
        script.print_table(
            f"{name} chose {selection.setting}",
            analysis.summary(selection.stages[0], "eval_return"),
        )
        results_by_agent[name] = selection.results
    cheetah_results = script.stack_results(results_by_agent)
    script.print_table("HalfCheetah", analysis.summary(cheetah_results, "eval_return"))

    env = envs.make("gymnax:MountainCarContinuous-v0")
    car_results = jaxac.sweep(
        agents.SEGAC.make_undiscounted(), env, seeds=30, episodes=100, out=output_directory / "car"
    )
    script.print_table("MountainCarContinuous", analysis.summary(car_results, at=slice(91, 100)))

    figure, (left, right) = script.create_subplots(1, 2)
    analysis.learning_curves(cheetah_results, "eval_return", ax=left).set_title("HalfCheetah-v5")
    analysis.learning_curves(car_results, ax=right).set_title("SEGAC on MountainCarContinuous-v0")
    return figure


if __name__ == "__main__":
    main()
