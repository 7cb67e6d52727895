"""The tables that end a run and the demo."""

import textwrap
from collections.abc import Sequence

from everlearn.experiments.results import Results
from everlearn.reports.terminal import print_table

_METRICS = {"acc": "ACC", "fm": "FM", "la": "LA", "bwt": "BWT"}
_LEGEND = (
    "ACC: final accuracy. FM: forgetting. LA: accuracy just after learning. "
    "BWT: backward transfer. All in percent."
)


def print_run(results: Results) -> None:
    matrix, metrics = results["accuracy_matrix"], results["metrics"]
    rows = [
        [
            str(task + 1),
            textwrap.shorten(", ".join(names), 60, placeholder=" …"),
            _percent(matrix[task][task]),
            _percent(matrix[-1][task]),
        ]
        for task, names in enumerate(results["tasks"])
    ]
    print_table(["Task", "Classes", "Just learned", "At the end"], rows, numbers_from=2)
    print()
    print_comparison([results])
    if results["spec"]["scenario"]["name"] in ("class-incremental", "task-free"):
        print(f"With the task given at test time: {_percent(metrics['task_acc'])}")
    if metrics["anytime_acc"] is not None:
        print(f"Anytime accuracy: {_percent(metrics['anytime_acc'])}")
        print(f"Worst-case accuracy: {_percent(metrics['worst_case_acc'])}")
    if results["spec"]["scenario"]["pretrain_epochs"]:
        print("Task 1 was pre-trained on, and is left out of these averages.")
    if results["data"]["evaluated_on"] == "validation":
        print("Measured on validation images; the test set was not used.")


def print_comparison(runs: Sequence[Results]) -> None:
    rows = [
        [
            results["spec"]["method"]["name"],
            *(_percent(results["metrics"][key]) for key in _METRICS),
            f"{results['cost']['train_seconds']:.1f}",
            f"{results['cost']['train_flops'] / 1e9:,.1f}",
            f"{results['cost']['state_bytes'] / 1e6:,.1f}",
        ]
        for results in runs
    ]
    print_table(["Method", *_METRICS.values(), "Seconds", "GFLOP", "State MB"], rows, 1)
    print(_LEGEND)


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
