import csv
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from everlearn.cli.model_options import Device, ModelFile, Relocation, Strict, classifier_type
from everlearn.cli.options import AsJson, parse_assignments, print_json
from everlearn.core.errors import InputError
from everlearn.core.text import printable, spreadsheet_text

if TYPE_CHECKING:
    from everlearn.classifier.results import Prediction

_PATHS = "Images, folders, archives or CSV lists of paths."
_THRESHOLD = (
    "From 0 to 1: about what share of images of known classes may be called unknown. "
    "0.02 by default; 0 always names a class."
)


def predict(
    model: ModelFile,
    paths: Annotated[list[str], Argument(metavar="PATH", help=_PATHS)],
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    top: Annotated[int, Option(metavar="K", help="How many of the best classes to list.")] = 3,
    unknown_threshold: Annotated[float | None, Option(metavar="X", help=_THRESHOLD)] = None,
    strict: Strict = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Name the class of each image, or say that it is unknown."""
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    settings = parse_assignments(assignments)
    classifier = classifier_type().load(model, settings=settings, device=device)
    found = classifier.predict(paths, top=top, unknown_threshold=unknown_threshold, strict=strict)
    if as_json:
        print_json([asdict(prediction) for prediction in found])
    elif as_csv:
        _print_csv(found)
    else:
        _print_table(found)


def _print_csv(predictions: "list[Prediction]") -> None:
    def cell(text: str) -> str:
        return spreadsheet_text(printable(text) if sys.stdout.isatty() else text)

    if not sys.stdout.isatty() and hasattr(sys.stdout, "reconfigure"):
        # Windows would give a file its local code page, which lacks most of the world's names.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    ranks = range(1, len(predictions[0].top) + 1)
    header = ["path", "label", "confidence", "familiarity"]
    header += [name for rank in ranks for name in (f"top{rank}", f"top{rank}_confidence")]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    for each in predictions:
        row = [cell(each.path), cell(each.label or "")]
        row += [f"{each.confidence:.4f}", f"{each.familiarity:.4f}"]
        for guess in each.top:
            row += [cell(guess.label), f"{guess.confidence:.4f}"]
        writer.writerow(row)


def _print_table(predictions: "list[Prediction]") -> None:
    from everlearn.reports.terminal import print_table

    rows = [
        (
            each.path,
            each.label or "(unknown)",
            ", ".join(f"{guess.label} {guess.confidence:.0%}" for guess in each.top),
        )
        for each in predictions
    ]
    print_table(("Image", "Label", "Best classes"), rows)
