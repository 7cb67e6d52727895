from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from everlearn.cli.inspection import print_rates
from everlearn.cli.model_options import Device, ModelFile, Relocation, load
from everlearn.cli.options import AsJson, print_json
from everlearn.core.errors import InputError

if TYPE_CHECKING:
    from everlearn.classifier.results import Tuning

_SOURCE = "Labelled images that were not taught. Without any, the taught ones are cross-validated."
_PRECISION = "The share of answers that must be right, such as 0.98. 0 removes the threshold."
_FALSE_REJECTS = "For inspection: the share of good parts that may be rejected, such as 0.01."
_DEFECTS = "For inspection: defective parts, which the threshold should catch."
_ROWS = 10


def tune(
    model: ModelFile,
    source: Annotated[str | None, Argument(metavar="[SOURCE]", help=_SOURCE)] = None,
    precision: Annotated[float | None, Option(metavar="P", help=_PRECISION)] = None,
    false_rejects: Annotated[float | None, Option(metavar="SHARE", help=_FALSE_REJECTS)] = None,
    defects: Annotated[list[str] | None, Option(metavar="PATH", help=_DEFECTS)] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="For inspection: tune only this product.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show it, but store nothing.")] = False,
    as_json: AsJson = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Set the precision that answers must reach, or the false rejects of an inspecting model."""
    is_for_inspection = false_rejects is not None or defects is not None or label is not None
    if is_for_inspection and precision is None:
        if source is not None:
            raise InputError(
                "False rejects are tuned on the taught images, and take no SOURCE. Give defective "
                "parts as --defects PATH, with that option before each path."
            )
        classifier = load(model, assignments, device)
        rates = classifier.tune_rejects(false_rejects, defects, label=label, dry_run=dry_run)
        if as_json:
            print_json([asdict(each) for each in rates])
        else:
            print_rates(rates, stored=not dry_run)
        return
    if precision is None or is_for_inspection:
        raise InputError(
            "Give --precision, with or without a SOURCE. For an inspecting model, give "
            "--false-rejects or --defects instead."
        )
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
