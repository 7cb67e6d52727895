"""Results files written by hand, so that tests of reports train nothing."""

import json

from everlearn.experiments.metrics import matrix_metrics
from everlearn.experiments.migrations import SETTINGS_VERSION

AWKWARD = ["<b>", "=1+1", "50% $off_$", "ひまわり", "a|b \\c & {d}", "_x^~#[y]"]


def write_run(folder, method="er", seed=0, matrix=None, settings=None, **entries):
    """`settings` has dotted keys. `entries` replace the file's top-level ones."""
    matrix = matrix or [[90.0], [70.0, 80.0], [60.0, 50.0, 70.0]]
    spec = {
        "data": {"source": "toys", "validation": 0.0, "train_per_class": 10},
        "scenario": {"name": "class-incremental", "tasks": len(matrix), "epochs": 1},
        "model": {"width": 8, "encoder": None},
        "method": {"name": method, "lr": 0.03},
        "run": {"seed": seed, "device": "auto", "engine": "auto", "threads": None},
    }
    for key, value in (settings or {}).items():
        section, name = key.split(".")
        spec.setdefault(section, {})[name] = value
    split = "validation" if spec["data"]["validation"] else "test"
    results = {
        "format_version": 1,
        "spec": spec,
        "settings_version": SETTINGS_VERSION,
        "environment": {"everlearn": "0.1.0"},
        "encoder": None,
        "data": {"fingerprint": "f00d", "image_size": 32, "evaluated_on": split},
        "tasks": [[f"c{2 * task}", f"c{2 * task + 1}"] for task in range(len(matrix))],
        "accuracy_matrix": matrix,
        "metrics": matrix_metrics(matrix),
        "cost": {"train_seconds": 2.0, "train_flops": 3e9, "parameters": 99, "state_bytes": 4e6},
        "curve": [
            {"images": 20 * (task + 1), "task": task, "ends_task": True, "accuracy": row}
            for task, row in enumerate(matrix)
            if row[-1] is not None
        ],
        "routing": None,
    } | entries
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results), encoding="utf-8")
    return folder


def ending_at(accuracy):
    """A matrix of three tasks whose ACC is `accuracy`."""
    return [[90.0], [80.0, 90.0], [accuracy - 10, accuracy, accuracy + 10]]


def write_sweep(folder, runs, **entries):
    blank = {"stage": "test", "published": None, "departures": []}
    sweep = {"format_version": 1, "name": "trial", "description": "", "source": None} | entries
    text = json.dumps(sweep | {"runs": [blank | run for run in runs]})
    (folder / "sweep.json").write_text(text, encoding="utf-8")


def write_awkward_sweep(folder):
    """Awkward text wherever users can put some, and every plot but the t-SNE."""
    tasks = [AWKWARD[:2], AWKWARD[2:4], AWKWARD[4:]]
    routing = [[[label % 2, 0.5], [1, label / 5]] for label in range(6)]
    runs = []
    for place, label in enumerate(AWKWARD[:4]):
        for seed in range(2):
            name, matrix = f"{place}-{seed}", ending_at(80.0 - 10 * place + seed)
            settings = {"data.source": "ひ_$x$", "model.width": 8 + place}
            paths = None if place else routing
            write_run(folder / name, label, seed, matrix, settings, tasks=tasks, routing=paths)
            published, departures = {"acc": [75.86, 0.35], "fm": [4.24, None]}, ["[1] 5% <i>"]
            runs.append(
                {"folder": name, "label": label, "published": published, "departures": departures}
            )
    write_sweep(folder, runs, name="</title><b>", description="</script>", source="P & Q, Table #1")
    return folder
