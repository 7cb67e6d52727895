import itertools
import json
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from everlearn.cli.inspection import verdict
from everlearn.cli.model_options import (
    AnyModelFile,
    Crop,
    Device,
    Fps,
    Relocation,
    Strict,
    load_any,
)
from everlearn.cli.options import AsJson
from everlearn.core.errors import InputError
from everlearn.core.log import warn
from everlearn.core.text import printable

if TYPE_CHECKING:
    from everlearn.classifier.predicting import Predicts
    from everlearn.classifier.results import Prediction

_PATHS = "Images, videos, folders, archives or CSV lists. With -, paths come from standard input."
_THRESHOLD = (
    "From 0 to 1: about what share of images of known classes may be called unknown. "
    "0.02 by default; 0 always names a class, even if the model is tuned."
)


def predict(
    model: AnyModelFile,
    paths: Annotated[list[str], Argument(metavar="PATH", help=_PATHS)],
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    top: Annotated[int, Option(metavar="K", help="How many of the best classes to list.")] = 3,
    unknown_threshold: Annotated[float | None, Option(metavar="X", help=_THRESHOLD)] = None,
    sort_into: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each image to DIR/CLASS or DIR/unknown.")
    ] = None,
    move: Annotated[bool, Option("--move", help="With --sort-into: move, do not copy.")] = False,
    crop: Crop = None,
    fps: Fps = None,
    strict: Strict = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Name the class of each image, or say that it is unknown."""
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    if "-" in paths and len(paths) > 1:
        raise InputError("Give either paths, or - for standard input.")
    classifier = load_any(model, assignments, device)
    options: dict[str, Any] = {"top": top, "unknown_threshold": unknown_threshold, "fps": fps}
    options |= {"strict": strict, "sort_into": sort_into, "move": move, "crop": crop}
    if paths == ["-"]:
        found = _from_standard_input(classifier, options)
    else:
        found = classifier.iter_predict(paths, **options)
    # A mistake shows at the first answer, before anything is printed.
    found = itertools.chain(list(itertools.islice(found, 1)), found)
    if as_json:
        _print_json(found)
    elif as_csv:
        from everlearn.data.prediction_csv import write_predictions

        write_predictions(found, sys.stdout)
    else:
        _print_lines(found)


def _from_standard_input(classifier: "Predicts", options: dict[str, Any]) -> "Iterator[Prediction]":
    """A path a line, answered as it comes. One bad line does not end a pipe that runs for days."""
    from everlearn.classifier.errors import NothingRead

    list(classifier.iter_predict([], **options))  # refuses bad options
    for line in sys.stdin:
        try:
            if path := line.rstrip("\r\n"):
                yield from classifier.iter_predict(path, **options)
        except NothingRead:  # the images have been named already
            continue
        except InputError as error:
            if options["strict"]:
                raise
            warn(f"Skipped a line. {error}")


def _print_json(predictions: "Iterator[Prediction]") -> None:
    """One list, which is closed even if the command is interrupted."""
    separator = "\n"
    print("[", end="")
    try:
        for each in predictions:
            entry = textwrap.indent(json.dumps(asdict(each), indent=2), "  ")
            print(separator + entry, end="", flush=True)
            separator = ",\n"
    finally:
        print("\n]")


def _print_lines(predictions: "Iterator[Prediction]") -> None:
    """Columns widen when a longer name comes, since the later ones are not known yet."""
    from everlearn.classifier.results import Inspection

    widths = [0, len("(unknown)")]
    for number, each in enumerate(predictions):
        if isinstance(each, Inspection):
            header, last = ["Image", "Product", "Verdict"], verdict(each)
        else:
            header = ["Image", "Label", "Best classes"]
            last = ", ".join(f"{guess.label} {guess.confidence:.0%}" for guess in each.top)
        row = [printable(cell) for cell in (each.path, each.label or "(unknown)", last)]
        widths = [max(width, len(cell)) for width, cell in zip(widths, row, strict=False)]
        for path, label, rest in [row] if number else [header, row]:
            print(f"{path:{widths[0]}}  {label:{widths[1]}}  {rest}", flush=True)
