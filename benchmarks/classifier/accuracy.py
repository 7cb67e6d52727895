"""The classifier's accuracy, calibration and rejection. docs/classifier-results.md explains each.

DATA is a folder with fields/, flowers/, defects/, cifar100/ and svhn-sample/.
"""

from statistics import mean

from bench import FIELDS, Bench, five_of_each, main, means, model_of, of_classes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from everlearn.data.sources import open_source

DRAWS = 3
GOOD_PARTS = 16


def fields(arguments) -> dict:
    """The default, beside the summary view alone and logistic regression on the class token."""
    kinds = {"views": {}, "summary": {"method.views": "summary"}}
    results = {name: {} for name in (*kinds, "logistic_regression")}
    for name in FIELDS:
        bench = Bench.of_set(arguments, name)
        for kind, settings in kinds.items():
            results[kind][name] = _field(bench, settings)
        results["logistic_regression"][name] = {"accuracy": _logistic_regression(bench)}
    return {kind: {"mean": means(rows), "sets": rows} for kind, rows in results.items()}


def _field(bench: Bench, settings: dict) -> dict:
    def score(train, test) -> dict:
        return bench.score(bench.teach(train, settings=settings), test)

    model = bench.teach(bench.train, settings=settings)
    row = bench.score(model, bench.test)
    fives = [five_of_each(bench.train, draw) for draw in range(DRAWS)]
    few = means({draw: score(five, bench.test) for draw, five in enumerate(fives)})
    row |= {f"five_image_{key}": few[key] for key in ("accuracy", "called_unknown")}
    recalls = []
    for draw, rare in enumerate(bench.classes[:: -(-len(bench.classes) // 5)]):
        common = of_classes(bench.train, set(bench.classes) - {rare})
        train = common + of_classes(fives[draw % DRAWS], [rare])
        recalls.append(score(train, of_classes(bench.test, [rare]))["accuracy"])
    row["rare_recall"] = mean(recalls)
    if len(bench.classes) >= 5:
        row |= means({seed: _unknown(bench, settings, seed) for seed in range(DRAWS)})
    return row | {f"weight_of_{view}": weight for view, weight in model.info()["views"].items()}


def _unknown(bench: Bench, settings: dict, seed: int) -> dict:
    taught = bench.half_of_the_classes(seed)
    model = bench.teach(of_classes(bench.train, taught), settings=settings)
    known = [label in taught for _, label in bench.test]
    pairs = list(zip(bench.predict(model, bench.test), known, strict=True))
    return {
        "unknown_auroc": roc_auc_score(known, [each.familiarity for each, _ in pairs]),
        "strangers_called_unknown": 100 * mean(e.label is None for e, ours in pairs if not ours),
    }


def _logistic_regression(bench: Bench) -> float:
    width = model_of(bench.teach()).embedder.encoding.summary_width

    def table(keys):
        return bench.stack(keys)[:, :width], [label for _, label in keys]

    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1]}, cv=3)
    fitted = make_pipeline(StandardScaler(), search).fit(*table(bench.train))
    return 100 * fitted.score(*table(bench.test))


def defects(arguments) -> dict:
    """For each set, a model of one class that was taught the first few good parts."""
    rows = {}
    for folder in sorted((arguments.data / "defects").iterdir()):
        good = sorted(open_source(folder / "train").train, key=lambda item: item.name)
        bench = Bench(arguments, good[:GOOD_PARTS], open_source(folder / "test").train)
        found = bench.predict(bench.teach(bench.train), bench.test)
        is_good = [label == "good" for _, label in bench.test]
        unknown = [ours for each, ours in zip(found, is_good, strict=True) if each.label is None]
        rows[folder.name] = {
            "good": is_good.count(True),
            "good_called_unknown": unknown.count(True),
            "defective": is_good.count(False),
            "defective_called_unknown": unknown.count(False),
            "auroc": roc_auc_score(is_good, [each.familiarity for each in found]),
        }
    counted = [key for key in means(rows) if key != "auroc"]
    return {"total": {key: sum(row[key] for row in rows.values()) for key in counted}, "sets": rows}


def _whole(arguments, name: str, lessons: int) -> dict:
    """All of a set, in lessons of new classes, with a model of fixed size."""
    bench = Bench.of_set(arguments, name)
    step = len(bench.classes) // lessons
    parts = [of_classes(bench.train, bench.classes[at * step :][:step]) for at in range(lessons)]
    results = {"train": len(bench.train), "test": len(bench.test)}
    for method in ("slda", "ridge"):
        for views in ("all", "summary"):
            settings = {"classifier.fixed_size": True, "method.name": method, "method.views": views}
            model = bench.teach(*parts, settings=settings)
            results[f"{method}_{views}"] = bench.score(model, bench.test)
    return results


if __name__ == "__main__":
    studies = {
        "fields": fields,
        "defects": defects,
        "cifar100": lambda arguments: _whole(arguments, "cifar100", 10),
        "svhn": lambda arguments: _whole(arguments, "svhn-sample", 5),
    }
    main(__doc__, studies)
