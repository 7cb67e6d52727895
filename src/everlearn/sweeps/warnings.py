"""What a sweep will do that is allowed, but that its writer probably did not mean."""

from collections.abc import Iterator, Sequence

from everlearn.experiments.spec import DEFAULT_METHOD
from everlearn.sweeps.points import Point
from everlearn.sweeps.table import SweepTable


def plan_warnings(table: SweepTable, points: Sequence[Point], method_is_named: bool) -> list[str]:
    """`method_is_named` says whether there is a `method.name` outside the rows."""
    rows = table.all_rows()
    found = []
    for point in points:
        row = rows.get(point.row, {})
        if table.methods and "method.name" not in row and not method_is_named:
            found.append(f"The row {point.row!r} names no method, so it runs {DEFAULT_METHOD}.")
        for axis, keys in (("grid", point.varied), ("choose", point.chosen)):
            for key in keys:
                if key in row:
                    found.append(f"sweep.{axis} replaces the {key} of the row {point.row!r}.")
        found += _unlike_candidates(point)
    return list(dict.fromkeys(found))


def _unlike_candidates(point: Point) -> Iterator[str]:
    for key in point.chosen:
        if key.startswith(("data.", "scenario.")):
            yield (
                f"Choosing {key} compares different protocols, and the easiest will win. "
                "To see them all, use sweep.grid."
            )
