"""Each label identifies its value, and stays text, in every output."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from jaxac import analysis
from jaxac.analysis.labels import format_labels

DISCOUNTS = [0.99999995, 0.99999999, 1.0, 1e-9]


def make_results(**axes):
    data = xr.Dataset(coords={**axes, "seed": [0, 1], "episode": [1]})
    return data.assign(episode_return=(data.dims, -np.ones([*data.sizes.values()])), diverged=False)


@pytest.mark.parametrize("method", ["__repr__", "_repr_html_", "to_string", "to_csv", "to_latex"])
def test_table_shows_exact_labels(method):
    results = make_results(discount=DISCOUNTS, policy=["x" * 60 + "a", "x" * 60 + "b"])
    listed = results.assign_coords(setting=("discount", range(4))).swap_dims(discount="setting")
    for table in analysis.summary(results).round(2), analysis.interquartile_means(listed):
        words = re.findall(r"[\w.-]+", getattr(table, method)())
        assert {"0.99999995", "0.99999999", "1e-09", "x" * 60 + "a"} <= set(words)


def test_plots_show_exact_labels():
    results = make_results(discount=DISCOUNTS, x=[1])
    legend = analysis.learning_curves(results).get_legend()
    assert [float(text.get_text().removeprefix("discount=")) for text in legend.texts] == DISCOUNTS
    ticks = analysis.heat_map(results, "discount", "x").get_xticklabels()
    assert [float(text.get_text()) for text in ticks] == DISCOUNTS


@pytest.mark.parametrize(
    "labels, expected",
    [
        ([0.1 + 0.2, 1 / 3, 1 - 10**-7.5], ["0.3", "0.33333", "0.99999997"]),
        ([0.1 + 0.2, 0.3], ["0.30000000000000004", "0.3"]),
    ],
)
def test_long_numbers_are_rounded_only_while_identifiable(labels, expected):
    assert format_labels(labels) == expected


def test_csv_has_no_formula():
    table = analysis.summary(make_results(**{"=key": ["=1+1", "@a", "-a", "-0.5", "a=b"]}))
    rows = list(csv.reader(io.StringIO(table.to_csv())))
    assert [row[0] for row in rows] == ["'=key", "'=1+1", "'@a", "'-a", "-0.5", "a=b"]
    assert rows[1][1] == "-1.0" and table.index[0] == "=1+1"


def test_latex_is_escaped():
    table = analysis.summary(make_results(my_key=["$5 & 10%_#", r"[a] <\b>"]))
    text = table.to_latex(columns=["mean"], float_format="%.1f")
    assert r"my\_key" in text and r"\$5 \& 10\%\_\# & -1.0 \\" in text
    assert r"{[}a] \textless{}\textbackslash{}b\textgreater{} &" in text
    assert "$5 & 10%_#" in table.to_latex(escape=False)


@pytest.mark.parametrize(
    "reshape", [lambda x: x.T, lambda x: x.unstack(), lambda x: x[:0], lambda x: x.iloc[:, [0, 0]]]
)
def test_reshaped_table_exports_as_plain_dataframe_does(reshape):
    table = reshape(analysis.summary(make_results(a=[-0.5, 1.5], b=["x", "y"])))
    options = {"sep": ";", "decimal": ","} if table.columns.nlevels == 1 else {}
    assert table.to_csv(**options) == pd.DataFrame(table).to_csv(**options)
    assert repr(table) and table.to_latex() and table._repr_html_()
