from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from everlearn.cli.model_options import Device, ModelFile, Relocation, load
from everlearn.cli.options import AsJson, print_json

if TYPE_CHECKING:
    from everlearn.classifier.results import Tuning

_SOURCE = "Labelled images that were not taught. Without any, the taught ones are cross-validated."
_PRECISION = "The share of answers that must be right, such as 0.98. 0 removes the threshold."
_ROWS = 10


def tune(
    model: ModelFile,
    precision: Annotated[float, Option(metavar="P", help=_PRECISION)],
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=_SOURCE)] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show it, but store nothing.")] = False,
    as_json: AsJson = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Make a model answer only when it is confident enough to reach a precision."""
    result = load(model, assignments, device).tune(precision, source, dry_run=dry_run)
    if as_json:
        print_json(asdict(result))
    elif not result.curve and not precision:
        print("The model no longer has a confidence threshold.")
    else:
        _print_tuning(result, stored=not dry_run)


def _print_tuning(result: "Tuning", stored: bool) -> None:
    from everlearn.reports.terminal import print_table

    points = result.curve[:: max(1, len(result.curve) // _ROWS)]
    rows = [(f"{p.threshold:.1%}", f"{p.precision:.1%}", f"{p.coverage:.1%}") for p in points]
    print_table(("Confidence from", "Precision", "Answered"), rows, numbers_from=0)
    if result.threshold is None:
        print(f"\nThe images cannot support a precision of {100 * result.precision:g}%.")
        return
    print(
        f"\n{'Stored' if stored else 'Would store'} a threshold of {result.threshold:.1%}. "
        f"It answers {result.coverage:.1%} of these images, and {result.reached:.1%} of those "
        "answers are right."
    )
