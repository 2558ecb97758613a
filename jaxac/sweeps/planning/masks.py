"""Resolves `sweep`'s `where` to the runs that it selects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxac.core.fields import suggest_name


def select_runs(where: Any, runs: xr.DataArray) -> np.ndarray:
    """Returns whether each run is selected. `runs` has the sweep's dimensions and labels."""
    mask = xr.full_like(runs.reset_coords(drop=True), where is None, bool)
    if isinstance(where, Mapping):
        _check_labels(where, mask)
        mask.loc[dict(where)] = True
    elif isinstance(where, xr.DataArray) and where.dtype == bool:
        # A label that `sel` has left without a dimension still restricts the runs.
        where = where.expand_dims([x for x in mask.dims if x in where.coords and not where[x].ndim])
        _check_labels({name: where[name].values for name in where.dims}, mask)
        where = where.reset_coords(drop=True).reindex_like(mask, fill_value=False)
        mask = where.broadcast_like(mask).transpose(*mask.dims)
    elif where is not None:
        kind = (
            f"{where.dtype} DataArray" if isinstance(where, xr.DataArray) else type(where).__name__
        )
        raise TypeError(f"where must be a dict of labels or a boolean DataArray; got a {kind}")
    return mask.values.ravel()


def _check_labels(labels: Mapping[Any, Any], mask: xr.DataArray) -> None:
    for name, values in labels.items():
        if name not in mask.dims:
            hint = suggest_name(str(name), [*map(str, mask.dims)])
            raise ValueError(f"where has {name!r}, which is not a dimension of the runs; {hint}")
        try:
            mask.sel({name: values})
        except KeyError:
            raise ValueError(
                f"where has {name}={values}, but that axis is {mask[name].values.tolist()}"
            ) from None
