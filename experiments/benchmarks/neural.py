"""Benchmarks DDPG, TD3 and SAC against SBX and rejax, on Pendulum and one core."""

import click
import pandas as pd

from experiments.benchmarks import peers
from experiments.benchmarks.runner import make_jaxac_command, make_script_command, run_benchmark
from experiments.script import print_table

STEPS, WARMUP_STEPS = 10_000, 500
RAW_UNITS = {"standardize": False, "reward_scale": 1}
"""The peers normalise neither observations nor rewards."""


def benchmark_agent(
    name: str, batch_size: int, libraries: tuple[str, ...], rounds: int
) -> pd.DataFrame:
    sizes = {"batch_size": batch_size, "buffer_size": STEPS, "warmup_steps": WARMUP_STEPS}
    options = {"settings": sizes | RAW_UNITS, "budget": {"steps": STEPS}}
    implementations = {"jaxac": make_jaxac_command(name, "pendulum", **options)}
    if "rejax" in libraries and name != "DDPG":  # rejax does not implement DDPG.
        implementations["rejax"] = make_script_command(
            peers.install_rejax(), "rejax_peer", name=name, steps=STEPS, **sizes
        )
    if "SBX" in libraries:
        update_count = STEPS - WARMUP_STEPS
        implementations["SBX"] = make_script_command(
            peers.install_sbx(), "sbx_peer", name=name, steps=update_count, **sizes
        )
    table = run_benchmark(implementations, rounds)
    return table.assign(ratio=1 / table["ratio"]).rename(columns={"ratio": "jaxac's lead"})


@click.command(help=__doc__)
@click.argument("libraries", nargs=-1, type=click.Choice(["rejax", "SBX"]))
@click.option("--rounds", default=3, show_default=True)
def main(libraries: tuple[str, ...], rounds: int) -> None:
    libraries = libraries or ("rejax", "SBX")
    for name in ("DDPG", "TD3", "SAC") if "SBX" in libraries else ("TD3", "SAC"):
        for batch_size in 64, 256:
            table = benchmark_agent(name, batch_size, libraries, rounds)
            print_table(f"{name}, batches of {batch_size}", table)


if __name__ == "__main__":
    main()
