"""A section of the accelerator benchmark: a table whose rows are printed beside their targets."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from experiments.benchmarks.processes import Figures, Workload, WorkloadError

NAME_WIDTH, COLUMN_WIDTH = 30, 9


class Target(NamedTuple):
    """A bound on one column of a row, or with `peer` on its ratio to that earlier row's."""

    column: str
    relation: str
    bound: float
    peer: str | None = None

    def describe_outcome(self, figures: Figures, earlier_rows: dict[str, Figures]) -> str:
        value, label = figures[self.column], self.column
        if self.peer is not None:
            label = f"{label} relative to {self.peer}"
            if self.peer not in earlier_rows:
                return f"{label}: not known, since that row failed"
            value /= earlier_rows[self.peer][self.column]
        is_met = {"<=": value <= self.bound, ">=": value >= self.bound}[self.relation]
        outcome = "met" if is_met else "MISSED"
        return f"{label}: {value:.3g}, target {self.relation} {self.bound:.3g}, {outcome}"


class Row(NamedTuple):
    name: str
    workload: Workload
    targets: Sequence[Target] = ()


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Row]

    def print_rows(self, results: Iterator[Figures | WorkloadError]) -> list[str]:
        """Takes a result for each row and prints it at once. Returns the failed rows' names."""
        print(f"\n{self.title}\n{self._format_line('', self.columns)}", flush=True)
        completed: dict[str, Figures] = {}
        for row, result in zip(self.rows, results, strict=False):
            if isinstance(result, WorkloadError):
                print(f"{row.name:{NAME_WIDTH}}  FAILED: {result}", flush=True)
                continue
            values = [result.get(column, "") for column in self.columns]
            line = f"{self._format_line(row.name, values)}  {result.get('note', '')}".rstrip()
            outcomes = (f"    {x.describe_outcome(result, completed)}" for x in row.targets)
            print(line, *outcomes, sep="\n", flush=True)
            completed[row.name] = result
        return [row.name for row in self.rows if row.name not in completed]

    def _format_line(self, name: str, values: Sequence[Any]) -> str:
        cells = (f"{x:.4g}" if isinstance(x, float) else str(x) for x in values)
        widths = (max(len(column), COLUMN_WIDTH) for column in self.columns)
        return "  ".join([name.ljust(NAME_WIDTH), *map(str.rjust, cells, widths)])
