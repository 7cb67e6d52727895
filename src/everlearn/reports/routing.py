"""What a report says about the routing of methods that pick a path for each image."""

from everlearn.reports.comparison import Protocol, Row, summarise

# By field of `routing_diagnostics`: the column's title, its meaning and its decimals.
COLUMNS = {
    "fewest_paths": ("Paths", "distinct paths in the task that has the fewest", 0),
    "shuffled_accuracy": ("Shuffled", "ACC when a task's images swap paths at random", 2),
    "shuffle_cost": ("Cost", "the points that this loses", 2),
    "shuffle_error": ("Noise", "the standard error of that loss in one run", 2),
    "overlap_within_classes": ("In class", "overlap of two paths from one class", 1),
    "overlap_between_classes": ("Across classes", "from two classes of one task", 1),
    "overlap_between_tasks": ("Across tasks", "from two tasks", 1),
}


def means(row: Row) -> list[tuple[str, float | None]]:
    """Each column's mean over seeds, as text and as a number. Empty without diagnostics."""
    found = [run.routing_diagnostics for run in row.runs if run.routing_diagnostics]
    cells: list[tuple[str, float | None]] = []
    for key, (_, _, decimals) in COLUMNS.items() if found else ():
        stat = summarise([getattr(each, key) for each in found])
        cells.append((f"{stat.mean:z.{decimals}f}", stat.mean) if stat else ("-", None))
    return cells


def notes(protocol: Protocol) -> list[str]:
    meanings = "; ".join(f"{title}: {meaning}" for title, meaning, _ in COLUMNS.values())
    lines = [f"{meanings}. Overlap is the blocks that both take, in percent of those either takes."]
    if collapsed := [row.name for row in protocol.rows if _collapsed(row)]:
        lines.append(
            f"Warning: the routing of {', '.join(collapsed)} has collapsed. In some tasks, "
            "the images take few distinct paths."
        )
    return lines


def _collapsed(row: Row) -> bool:
    return any(run.routing_diagnostics and run.routing_diagnostics.collapsed for run in row.runs)
