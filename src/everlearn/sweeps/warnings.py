"""What a sweep will do that is allowed, but that its writer probably did not mean."""

from collections.abc import Iterator, Sequence

from everlearn.experiments.spec import DEFAULT_METHOD, Spec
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


def unequal_memories(points: Sequence[Point], specs: Sequence[Spec]) -> list[str]:
    """Where a memory setting for the whole sweep passes over a method that stores images."""
    keys = {"method.memory_size", "method.memory_per_task"}
    missed: dict[str, dict[str, None]] = {}
    for point, spec in zip(points, specs, strict=True):
        own = keys & spec.identity().keys()
        if own and not own & point.settings.keys() and spec.budget.images is None:
            for key in keys & point.skipped:
                missed.setdefault(key, {})[point.row] = None
    return [
        f"{key} does not reach {', '.join(rows)}, whose memory has another setting. "
        "To give every method the same number of images, set budget.images."
        for key, rows in missed.items()
    ]


def _unlike_candidates(point: Point) -> Iterator[str]:
    for key in point.chosen:
        if key.startswith(("data.", "scenario.")):
            yield (
                f"Choosing {key} compares different protocols, and the easiest will win. "
                "To see them all, use sweep.grid."
            )
