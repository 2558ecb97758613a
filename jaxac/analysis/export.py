"""A DataFrame whose labels stay exact, and stay text, in every output format."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import pandas as pd

from jaxac.core.fields import Range, check_value
from jaxac.core.printing import format_number

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # Else arguments of a row's `\\`.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_FORMULA_PATTERN = re.compile(r"(?!-(\d+[.,]?\d*(e[-+]?\d+)?|inf)$)\s*[-+=@]")
"""Text that a spreadsheet evaluates, other than a negative number."""
_PRIMARY_ESTIMATES = "mean", "iqm", "probability", "fraction"
"""The columns to which a table's unprefixed `low` and `high` can belong."""


class ExportableFrame(pd.DataFrame):
    """pandas rounds labels to six decimals, truncates long ones, and by default escapes none.

    `attrs["setting_columns"]` names the columns that hold labels, as the index does.
    """

    @property
    def _constructor(self) -> type["ExportableFrame"]:
        return ExportableFrame

    def __repr__(self) -> str:
        with pd.option_context("display.max_colwidth", None, "display.max_columns", None):
            return repr(self._format_labels())

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None, "display.html.use_mathjax", False):
            return self._format_labels()._repr_html_()

    def to_string(self, *args: Any, **options: Any) -> Any:
        return self._format_labels().to_string(*args, **options)

    def to_html(self, *args: Any, **options: Any) -> Any:
        return self._format_labels().to_html(*args, **options)

    def to_csv(self, *args: Any, **options: Any) -> Any:
        """Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
        frame = self._format_labels(options.get("decimal", "."))
        return _map_text(frame, _escape_formula).to_csv(*args, **options)

    def to_latex(self, *args: Any, escape: bool = True, **options: Any) -> Any:
        frame = self._format_labels(options.get("decimal", "."))
        if escape:
            frame = _map_text(frame, _escape_latex)
            if options.get("columns") is not None:
                options["columns"] = [*map(_escape_latex, options["columns"])]
        return frame.to_latex(*args, escape=False, **options)

    def format_intervals(self, decimals: int = 2) -> "ExportableFrame":
        """Returns the table as for a paper, with each estimate as text: `0.62 [0.55, 0.70]`."""
        decimals = check_value("decimals", Annotated[int, Range(0, 17)], decimals)
        table, format_value = self.copy(), f"{{:z.{decimals}f}}".format
        for name in self.select_dtypes(float):
            if name not in self.attrs.get("setting_columns", []):
                table[name] = self[name].map(format_value)
        for name in self:
            prefix = "" if name in _PRIMARY_ESTIMATES and "low" in table else f"{name} "
            if f"{prefix}low" in table and f"{prefix}high" in table:
                low, high = table.pop(f"{prefix}low"), table.pop(f"{prefix}high")
                has_interval = self[f"{prefix}low"].notna()
                table[name] += (" [" + low + ", " + high + "]").where(has_interval, "")
        return table

    def _format_labels(self, decimal: str = ".") -> pd.DataFrame:
        def format_label(label: Any) -> Any:
            return format_number(label).replace(".", decimal) if isinstance(label, float) else label

        frame = pd.DataFrame(self).rename(index=format_label, columns=format_label)
        for index, name in enumerate(self.columns):
            if name in self.attrs.get("setting_columns", []):
                frame.isetitem(index, frame.iloc[:, index].map(format_label))
        return frame


def _map_text(frame: pd.DataFrame, escape: Callable[[Any], Any]) -> pd.DataFrame:
    """Applies `escape` to the cells, the labels and the axes' names."""
    frame = frame.apply(lambda x: x if pd.api.types.is_numeric_dtype(x) else x.map(escape))
    return frame.rename(index=escape, columns=escape).rename_axis(index=escape, columns=escape)


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value


def _escape_latex(value: Any) -> Any:
    return value.translate(_LATEX_ESCAPES) if isinstance(value, str) else value
