"""The classifier's accuracy, calibration and rejection. docs/classifier-results.md explains each.

DATA is a folder with fields/, flowers/, cifar100/ and svhn-sample/.
"""

from statistics import mean

from bench import FIELDS, Bench, blank_model, five_of_each, main, means, of_classes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

DRAWS = 3


def fields(arguments) -> dict:
    """The default, beside the summary view alone and logistic regression on the class token."""
    blank = blank_model(arguments.settings)
    blanks = {"views": blank, "summary": blank.narrowed(["summary"])}
    results = {name: {} for name in (*blanks, "logistic_regression")}
    for name in FIELDS:
        bench = Bench(arguments, name, blank)
        for kind, each in blanks.items():
            results[kind][name] = _field(bench, each)
        results["logistic_regression"][name] = {"accuracy": _logistic_regression(bench)}
    return {kind: {"mean": means(rows), "sets": rows} for kind, rows in results.items()}


def _field(bench: Bench, blank) -> dict:
    def accuracy(train, test) -> float:
        return bench.score(bench.teach(train, blank=blank), test).accuracy

    model = bench.teach(bench.train, blank=blank)
    fives = [five_of_each(bench.train, draw) for draw in range(DRAWS)]
    row = _summary(bench.score(model, bench.test))
    row["five_image_accuracy"] = mean(accuracy(five, bench.test) for five in fives)
    recalls = []
    for draw, rare in enumerate(bench.classes[:: -(-len(bench.classes) // 5)]):
        common = of_classes(bench.train, set(bench.classes) - {rare})
        train = common + of_classes(fives[draw % DRAWS], [rare])
        recalls.append(accuracy(train, of_classes(bench.test, [rare])))
    row["rare_recall"] = mean(recalls)
    if len(bench.classes) >= 5:
        row |= means({seed: _unknown(bench, blank, seed) for seed in range(DRAWS)})
    return row | {f"weight_of_{view}": weight for view, weight in model.view_weights.items()}


def _unknown(bench: Bench, blank, seed: int) -> dict:
    taught = bench.half_of_the_classes(seed)
    answers = bench.answers(bench.teach(of_classes(bench.train, taught), blank=blank), bench.test)
    known = [label in taught for label in answers.labels]
    pairs = list(zip(answers.predictions, known, strict=True))
    return {
        "unknown_auroc": roc_auc_score(known, [each.familiarity for each, _ in pairs]),
        "strangers_called_unknown": 100 * mean(e.label is None for e, ours in pairs if not ours),
    }


def _logistic_regression(bench: Bench) -> float:
    def table(keys):
        tokens = bench.stack(keys, bench.blank)[:, : bench.blank.summary_width]
        return tokens.numpy(), [label for _, label in keys]

    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1]}, cv=3)
    fitted = make_pipeline(StandardScaler(), search).fit(*table(bench.train))
    return 100 * fitted.score(*table(bench.test))


def _summary(result) -> dict:
    unknown = sum(each.unknown * each.images for each in result.classes.values()) / result.images
    return {
        "accuracy": result.accuracy,
        "calibration_error": result.calibration_error,
        "called_unknown": unknown,
    }


def _whole(arguments, name: str, lessons: int) -> dict:
    """All of a set, in lessons of new classes, with a model of fixed size."""
    settings = arguments.settings | {"classifier.fixed_size": True}
    bench = Bench(arguments, name, blank_model(settings))
    step = len(bench.classes) // lessons
    parts = [of_classes(bench.train, bench.classes[at * step :][:step]) for at in range(lessons)]
    results = {"train": len(bench.train), "test": len(bench.test)}
    for method in ("slda", "ridge"):
        for views in ("all", "summary"):
            blank = blank_model(settings | {"method.name": method, "method.views": views})
            model = bench.teach(*parts, blank=blank)
            results[f"{method}_{views}"] = _summary(bench.score(model, bench.test))
    return results


if __name__ == "__main__":
    studies = {
        "fields": fields,
        "cifar100": lambda arguments: _whole(arguments, "cifar100", 10),
        "svhn": lambda arguments: _whole(arguments, "svhn-sample", 5),
    }
    main(__doc__, studies)
