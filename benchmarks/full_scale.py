"""Make the full-scale runs of docs/results.md, in order, with seed 0.

    python benchmarks/full_scale.py [ROW ...] [--data DATA] [--runs DIR] [--list]

A row that is stored in benchmarks/results is skipped, and a stopped one resumes. DATA holds
`cifar100/` and `cifar10/`; without it they are downloaded. Afterwards, run claims.py.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import everlearn
from everlearn.experiments.results import write_results
from everlearn.experiments.settings_file import load_settings

RESULTS = Path(__file__).with_name("results")


class Row(NamedTuple):
    name: str
    published: float | None
    protocol: str
    """Whether it is the paper's."""
    folder: str
    preset: str
    settings: dict[str, Any]

    @property
    def file(self) -> Path:
        return RESULTS / self.folder / "results.json"


LITE0 = {"model.encoder": "timm/efficientnet_lite0.ra_in1k"}
ONE_PAIR = {"method.relation_pairs": 1}
# As many steps as in the authors' code, for a fortieth of the compute.
SHORT_PRETRAINING = {
    "model.width": 32,
    "scenario.pretrain_epochs": 10,
    "scenario.pretrain_batch_size": 20,
}
# Its authors' settings. The survey's three updates on 118 images take 3.5 times the compute.
SCR_ONE_UPDATE = {"lr": 0.1, "updates": 1, "replay_size": 100, "temperature": 0.1}


def method(name: str, **changes: float) -> dict[str, Any]:
    return {"method.name": name} | {f"method.{key}": value for key, value in changes.items()}


def table3(name: str, published: float, pyramid: str, trained: bool) -> Row:
    settings = LITE0 | {"model.pyramid": pyramid, "model.train_encoder": trained}
    protocol = "Other lite0 weights" if trained else "Other lite0 weights, wholly frozen"
    folder = f"full-scale/{'trained' if trained else 'fixed'}-{pyramid}"
    return Row(name, published, protocol, folder, "mufan-table3-cifar100", settings)


def survey(name: str, published: float | None, protocol: str, **changes: float) -> Row:
    folder = f"full-scale/class-incremental-{name}"
    settings = method(name, **changes)
    return Row(f"`{name}`", published, protocol, folder, "class-incremental-cifar100", settings)


def authors_rate(name: str, published: float, protocol: str) -> Row:
    title = f"`{name}` at 0.001, the rate in the authors' code"
    folder = f"full-scale/{name}-authors-rate"
    return Row(title, published, protocol, folder, "full-cifar10", method(name, lr=0.001))


def pretrained(name: str, published: float) -> Row:
    folder = f"full-scale/pretrained-{name}"
    protocol = "Width 32; our rates; 10 epochs of pre-training, not 100"
    settings = method(name) | SHORT_PRETRAINING
    return Row(f"`{name}`", published, protocol, folder, "pretrained-cifar100", settings)


def task_free(name: str, published: float) -> Row:
    folder = f"full-scale/task-free-{name}"
    protocol = "Memory, stem and draws of 10 assumed"
    settings = method(name, replay_size=10)  # the default in DualNet's code
    return Row(f"`{name}`", published, protocol, folder, "mufan-table2-cifar100", settings)


TABLES = {
    "MuFAN's Tables 1 and 3: CIFAR-100, 20 tasks, task given": [
        Row("`er-ring`", 61.3, "Yes", "full-scale/er-ring", "split-cifar100", method("er-ring")),
        table3("Fixed standard: a linear head", 61.9, "standard", trained=False),
        table3("Fixed bottom-up", 64.0, "bottom-up", trained=False),
        table3("Trained standard", 62.8, "standard", trained=True),
        table3("Trained bottom-up", 55.0, "bottom-up", trained=True),
        table3("Top-down: `er-ring` behind the encoder", 69.3, "top-down", trained=False),
        Row(
            "Top-down, with the encoder's batch norms in training mode",
            69.3,
            "Other lite0 weights; the mode in the authors' code",
            "full-scale/top-down-statistics",
            "mufan-table3-cifar100",
            LITE0 | {"model.train_encoder": "statistics"},
        ),
        Row(
            "`mufan`",
            75.9,
            "Other lite0 weights, wholly frozen; one pair a step",
            "full-scale/mufan",
            "split-cifar100",
            method("mufan") | LITE0 | ONE_PAIR,
        ),
        Row(
            "`mufan`, with a third party's copy of the paper's weights",
            75.9,
            "Wholly frozen; one pair a step",
            "mufan-table1-cifar100/MuFAN-seed0",
            "split-cifar100",
            method("mufan") | ONE_PAIR,
        ),
        Row(
            "`slda` with all views, storing no image",
            None,
            "The same encoder, at 32 pixels",
            "full-scale/slda",
            "split-cifar100",
            method("slda") | LITE0 | {"method.views": "all", "method.input_size": 32},
        ),
    ],
    "Soutif-Cormerais et al.: CIFAR-100, 20 tasks, class-incremental": [
        survey("er", 28.2, "Yes"),
        Row(
            "`er` with one reservoir for all classes",
            None,
            "Not the survey's memory",
            "full-scale/class-incremental-er-unbalanced",
            "class-incremental-cifar100",
            method("er") | {"method.balanced": False},
        ),
        survey("er-ace", None, "The survey's rate; one reservoir; a cosine head"),
        survey("derpp", None, "The survey's rate and weights; one reservoir"),
        survey(
            "scr", None, "One update, not three; one reservoir; no review pass", **SCR_ONE_UPDATE
        ),
        survey("mose", None, "Not in the survey. Its authors' settings, but width 20"),
    ],
    "InstAParam's Table 1: CIFAR-10, 5 tasks, task given": [
        Row(
            "`instaparam`",
            83.8,
            "Width 32; our rates; one update",
            "full-scale/instaparam",
            "full-cifar10",
            method("instaparam"),
        ),
        Row(
            "`instaparam` with a random path for each task",
            None,
            "Width 32",
            "full-scale/instaparam-random",
            "full-cifar10",
            method("instaparam") | {"method.routing": "random-per-task"},
        ),
        Row(
            "`instaparam-guided`",
            None,
            "Not the paper's method; width 32",
            "full-cifar10/InstAParam-seed0",
            "full-cifar10",
            method("instaparam-guided"),
        ),
        Row(
            "`independent`",
            81.5,
            "Width 32; our rate",
            "full-cifar10/Independent-seed0",
            "full-cifar10",
            method("independent"),
        ),
        authors_rate("independent", 81.5, "Width 32"),
        Row(
            "`ewc`",
            73.0,
            "Width 32; our rate and λ",
            "full-cifar10/EWC-seed0",
            "full-cifar10",
            method("ewc"),
        ),
        authors_rate("ewc", 73.0, "Width 32; our λ"),
    ],
    "InstAParam's Table 2: CIFAR-100, pre-trained on task 1 of 10": [
        pretrained("instaparam", 54.4),
        pretrained("independent", 52.3),
        pretrained("ewc", 44.0),
    ],
    "MuFAN's Table 2: CIFAR-100, task-free": [
        task_free("er", 20.5),
        task_free("derpp", 20.7),
        Row(
            "`mufan`",
            39.6,
            "Memory assumed; ResNet-18 encoder; one pair a step; shuffled classes",
            "mufan-table2-cifar100/MuFAN-S=5-seed0",
            "mufan-table2-cifar100",
            method("mufan")
            | ONE_PAIR
            | {"model.encoder": "timm/resnet18.a1_in1k", "scenario.class_order": "shuffled"},
        ),
    ],
}


def main() -> None:
    rows = {Path(row.folder).name: row for rows in TABLES.values() for row in rows}
    left = [name for name, row in rows.items() if not row.file.exists()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="only these, as --list names them")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs/full-scale"))
    parser.add_argument("--list", action="store_true", help="only name the rows that are left")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"there is no row {min(unknown)}")
    for name in arguments.rows or left:
        if name not in left:
            continue
        print(name, flush=True)
        if arguments.list:
            continue
        row = rows[name]
        source = load_settings(row.preset).spec(row.settings).data.source
        data = arguments.data / source if arguments.data else source
        out = arguments.runs / name
        results = everlearn.run(row.preset, data=data, settings=row.settings, out=out)
        results["spec"]["data"]["source"] = source  # the fingerprint says which images they were
        row.file.parent.mkdir(parents=True, exist_ok=True)
        write_results(row.file, results)


if __name__ == "__main__":
    main()
