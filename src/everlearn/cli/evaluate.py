from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.inspection import print_report
from everlearn.cli.model_options import (
    Columns,
    Device,
    ModelFile,
    Relocation,
    Strict,
    load,
    parse_columns,
)
from everlearn.cli.options import AsJson, print_json
from everlearn.core.text import counted

_CONFUSIONS_SHOWN = 10
_SOURCE = "Labelled images, or their test split. Without any, the taught ones are cross-validated."


def evaluate(
    model: ModelFile,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=_SOURCE)] = None,
    as_json: AsJson = False,
    mistakes: Annotated[
        bool, Option("--mistakes", help="List the images that were wrong.")
    ] = False,
    columns: Columns = None,
    strict: Strict = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Show a model's accuracy for each class, and its commonest confusions."""
    from everlearn.classifier.results import InspectionReport
    from everlearn.data.items import some
    from everlearn.reports.terminal import print_table, print_text

    result = load(model, assignments, device).evaluate(
        source, strict=strict, columns=parse_columns(columns)
    )
    if as_json:
        print_json(asdict(result))
        return
    if isinstance(result, InspectionReport):
        print_report(result, mistakes)
        return
    low, high = result.interval
    images = counted(result.images, "image")
    if result.upper_bound:
        print(f"At most about {result.accuracy:.1f}% accurate, judged on {images}.")
    else:
        print(
            f"{'Accuracy' if source else 'Estimated accuracy'} {result.accuracy:.1f}% on {images}. "
            f"The 95% interval is {low:.1f}% to {high:.1f}%."
        )
    if result.assumption:
        print_text(result.assumption)
    print(f"Confidence is off by {result.calibration_error:.1f} points on average.\n")
    rows = [
        (name, f"{score.images:,}", f"{score.accuracy:.1f}%", f"{score.unknown:.1f}%")
        for name, score in result.classes.items()
    ]
    print_table(("Class", "Images", "Accuracy", "Unknown"), rows, numbers_from=1)
    if confusions := result.confusions[:_CONFUSIONS_SHOWN]:
        print()
        pairs = [(each.label, each.predicted, f"{each.images:,}") for each in confusions]
        print_table(("Class", "Taken for", "Images"), pairs, numbers_from=2)
    if mistakes and result.mistakes:
        print()
        wrong = [
            (e.path or "", e.label, e.predicted, f"{e.confidence:.0%}") for e in result.mistakes
        ]
        print_table(("Image", "Class", "Taken for", "Confidence"), wrong, numbers_from=3)
    if result.needs_images:
        print()
        print_text(f"More images would help most in: {some(result.needs_images)}.")
