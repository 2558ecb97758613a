"""Figures 1 to 3 of Zhang et al. (2016)."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from experiments.zhang2016 import rows
from jaxac import analysis, policies


def plot_perturbations() -> Figure:
    """Plots Figure 1: the candidates from one draw, and the resulting action densities."""
    figure = Figure((9, 3.8), layout="constrained")
    ax_1d, ax_2d = figure.subplots(1, 2, width_ratios=(1.15, 1))
    greedy, gaussian = policies.EpsilonGreedyGaussian(epsilon=0.3), policies.Gaussian()
    axis = jnp.linspace(-3, 3, 300)

    def compute_density(policy: policies.Policy, points: jax.Array) -> jax.Array:
        mean, slope = jnp.zeros(points.shape[1]), jnp.ones(points.shape[1])
        return jnp.exp(jax.vmap(policy.log_prob, (0, None, None))(points, mean, slope))

    ax_1d.plot(axis, compute_density(greedy, axis[:, None]), label="ε-greedy Gaussian, ε = 0.3")
    ax_1d.plot(axis, compute_density(gaussian, axis[:, None]), "--", label="Gaussian")
    for name, x in ("$u_1$ (greedy)", 1.0), ("$u_2$", -1.0):
        ax_1d.vlines(x, 0, compute_density(gaussian, jnp.array([[x]])), "black", ":")
        ax_1d.plot(x, 0, "ko", clip_on=False)
        ax_1d.text(x - 0.05, 0.02, name, ha="right", fontsize="small")
    ax_1d.set(xlabel="(a − μ) / σ", ylabel="density", ylim=(0, 0.85), title="One dimension")
    ax_1d.legend(loc="upper left", fontsize="small")

    points = jnp.stack(jnp.meshgrid(axis, axis), -1).reshape(-1, 2)
    image = compute_density(greedy, points).reshape(len(axis), -1)
    shading = ax_2d.imshow(image, "Blues", origin="lower", extent=(-3, 3, -3, 3))
    figure.colorbar(shading, label="ε-greedy Gaussian density")
    for j, signs in enumerate(itertools.product((1, -1), repeat=2), start=1):  # Eq. 23
        x, y = np.multiply(signs, (1.4, 1.0))
        ax_2d.plot([0, x], [0, y], "k:o", markevery=[1])
        name = f"$u_{j}$" + " (greedy)" * (j == 1)
        ax_2d.text(x, 1.35 * y, name, ha="center", va="center")
    ax_2d.set(xlabel="(a₁ − μ₁) / σ₁", ylabel="(a₂ − μ₂) / σ₂", title="Two dimensions")
    return figure


def plot_comparison(task: str, results: xr.Dataset) -> Figure:
    """Plots Figure 2 or 3: each ε-greedy agent, its Gaussian variant, and the published means."""
    figure = Figure((11, 5.4))
    figure.subplots_adjust(0.06, 0.09, 0.99, 0.92, 0.06, 0.08)
    axes = figure.subplots(2, 4, sharex=True, sharey=True)
    variants = itertools.product(("RLS", "S"), ("D-R", "D-N", "A-R", "A-N"))
    for ax, (prefix, variant) in zip(axes.flat, variants, strict=True):
        pair = [f"{prefix}EGAC-{variant}", f"{prefix}TAC-{variant}"]
        analysis.learning_curves(results.sel(agent=pair), "episode_length", ax=ax)
        for i, name in enumerate(pair):
            means = [rows.PUBLISHED.loc[(task, name), f"steps{e}_mean"] for e in rows.EPISODES]
            ax.plot(rows.EPISODES, means, "os"[i], color=f"C{i}", markeredgecolor="black")
        ax.set(yscale="log", ylabel="steps to the goal")
        ax.label_outer()
    ticks = [100, 200, 500, 1000] if task == "mountain-car" else [30, 100, 300, 1000]
    ax.set_yticks(ticks, map(str, ticks))
    ax.set_ylim(0.8 * ticks[0], 1200)  # One stuck run takes a t interval far below any length.
    ax.minorticks_off()
    figure.suptitle(
        f"{task.replace('-', ' ').capitalize()}: mean of {results.sizes['seed']} runs with its "
        "95% interval. The markers are the published means."
    )
    return figure
