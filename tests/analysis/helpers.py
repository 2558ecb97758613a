import numpy as np
import xarray as xr


def make_results(scores, metric="eval_return", **labels):
    """Returns results whose last step has `scores`. The axes are those of `labels`, then seed."""
    scores = np.asarray(scores, float)
    dimensions = [*labels, "seed"]
    variables = {
        metric: ([*dimensions, "step"], np.stack([scores - 2, scores - 1, scores], -1)),
        "diverged": (dimensions, np.zeros(scores.shape, bool)),
        "finished": (dimensions, np.ones(scores.shape, bool)),
    }
    coords = {**labels, "seed": range(scores.shape[-1]), "step": [100, 200, 300]}
    return xr.Dataset(variables, coords)


def flag_run(results, outcome, **labels):
    """Returns a copy in which the selected runs have no score, but keep their curves."""
    results = results.copy(deep=True)
    if outcome == "missing":
        results["finished"].loc[labels] = False
    elif outcome == "unscored":
        results["eval_return"].loc[labels | {"step": 300}] = np.nan
    else:
        results["diverged"].loc[labels] = True
    if outcome == "failed":
        results["failed"] = xr.zeros_like(results["diverged"])
        results["failed"].loc[labels] = True
    return results
