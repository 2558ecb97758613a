"""Statistics, tables and plots for sweep results and trained agents."""

from jaxac.analysis.aggregates import aggregate_scores
from jaxac.analysis.comparisons import probability_of_improvement
from jaxac.analysis.curves import learning_curves
from jaxac.analysis.heat_maps import heat_map
from jaxac.analysis.hyperparameters import plot_hyperparameters
from jaxac.analysis.maps import policy_map, trajectories, value_map
from jaxac.analysis.normalization import normalize_scores
from jaxac.analysis.profiles import compute_performance_profiles, plot_performance_profiles
from jaxac.analysis.ranking import best
from jaxac.analysis.scoring import scores
from jaxac.analysis.tables import interquartile_means, summary
from jaxac.analysis.winners import find_best_run, find_worst_run, load_best_agent, make_best_agent

__all__ = [
    "aggregate_scores",
    "best",
    "compute_performance_profiles",
    "find_best_run",
    "find_worst_run",
    "heat_map",
    "interquartile_means",
    "learning_curves",
    "load_best_agent",
    "make_best_agent",
    "normalize_scores",
    "plot_hyperparameters",
    "plot_performance_profiles",
    "policy_map",
    "probability_of_improvement",
    "scores",
    "summary",
    "trajectories",
    "value_map",
]
