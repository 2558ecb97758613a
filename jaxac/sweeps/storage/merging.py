"""The table that holds both a saved sweep and a compatible request."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from jaxac.sweeps.storage.table import Table, get_labels, merge_layouts

PROVENANCE = {"format_version", "jaxac_version", "jax_version", "device", "width", "engine"}
"""The attributes that say how results were computed. The others describe the request."""
IMPLIED_ENGINE = "xla"
"""The engine of a sweep that has no such attribute, as jaxac 0.5.0 and earlier saved it."""


def list_owners(results: xr.Dataset) -> set[str]:
    """Returns the attribute prefix of each named agent and task, such as `envs.NAME`."""
    dimensions = {"agents": "agent", "envs": "env", "eval_envs": "env"}
    return {
        f"{root}.{name}"
        for root, dimension in dimensions.items()
        if dimension in results.dims
        for name in get_labels(results, dimension)
    }


def get_owner(attribute: str, owners: Collection[str]) -> str | None:
    """Returns the longest of `owners` that an attribute is under, since a name may contain dots."""
    while attribute and attribute not in owners:
        attribute = attribute.rpartition(".")[0]
    return attribute or None


def make_union(saved: Table, requested: Table) -> Table:
    """Returns a table with the saved runs, and the axes and variables of both."""
    layout = merge_layouts([saved.layout, requested.layout])  # `state_spec` may have grown.
    if np.isin(requested.run_ids, saved.run_ids).all() and layout == saved.layout:
        return saved
    old, new = saved.results, requested.results
    # The longer list of settings determines which fields are coordinates and which attributes.
    is_shorter = new.sizes.get("setting", 0) <= old.sizes.get("setting", -1)
    main, other = (old, new) if is_shorter else (new, old)
    coords = {name: axis.variable for name, axis in main.coords.items()}
    for name in set(saved.dimensions) - {"setting"}:
        if set(get_labels(old, name)) <= set(get_labels(new, name)):
            coords[name] = new[name].variable
        elif old[name].dtype == new[name].dtype and old[name].dtype.kind in "bif":
            coords[name] = xr.Variable([name], np.union1d(old[name], new[name]))
        else:
            labels = dict.fromkeys(get_labels(old, name) + get_labels(new, name))
            coords[name] = xr.Variable([name], np.array(list(labels), object))

    owners = list_owners(other)
    added = owners - list_owners(main)
    attrs = main.attrs | {k: x for k, x in other.attrs.items() if get_owner(k, owners) in added}
    attrs = {k: x for k, x in attrs.items() if k in old.attrs or k not in PROVENANCE}
    attrs |= {k: x for k, x in old.attrs.items() if k in {*PROVENANCE, "dimensions"}}
    table = Table.make_empty(xr.Dataset(coords=coords, attrs=attrs), saved.dimensions, layout)
    table.merge_table(saved)
    return table
