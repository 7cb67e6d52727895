from dataclasses import asdict
from typing import Annotated

from typer import Argument

from everlearn.cli.model_options import (
    Device,
    ModelFile,
    Relocation,
    Strict,
    classifier_type,
    counted,
)
from everlearn.cli.options import AsJson, parse_assignments, print_json

_CONFUSIONS_SHOWN = 10


def evaluate(
    model: ModelFile,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Labelled images; their test split if they have one.")
    ],
    as_json: AsJson = False,
    strict: Strict = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Show a model's accuracy for each class, and its commonest confusions."""
    from everlearn.reports.terminal import print_table

    settings = parse_assignments(assignments)
    classifier = classifier_type().load(model, settings=settings, device=device)
    result = classifier.evaluate(source, strict=strict)
    if as_json:
        print_json(asdict(result))
        return
    print(f"Accuracy {result.accuracy:.1f}% on {counted(result.images, 'image')}.")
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
