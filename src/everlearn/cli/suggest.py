from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import Device, Fps
from everlearn.cli.options import AsJson, Assignments, parse_assignments, print_json
from everlearn.core.text import counted

_MODEL = "The model's file. It need not exist yet, and is not written."
_FAST = "Without a model: encode as learn --fast will."


def suggest(
    model: Annotated[Path, Argument(metavar="MODEL", help=_MODEL)],
    paths: Annotated[list[str], Argument(metavar="PATH", help="The pile: whatever predict reads.")],
    count: Annotated[int, Option(metavar="N", help="How many images to suggest.")] = 20,
    fast: Annotated[bool, Option("--fast", help=_FAST)] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Copy the images to DIR.")] = None,
    as_json: AsJson = False,
    fps: Fps = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Choose the images of a pile that are most worth labelling next."""
    from everlearn.classifier.api import Classifier
    from everlearn.reports.terminal import print_table, print_text

    classifier = Classifier.shared(
        model, settings=parse_assignments(assignments), device=device, create="on change", fast=fast
    )
    suggestions = classifier.suggest(paths, count=count, out=out, fps=fps)
    if as_json:
        print_json([asdict(each) for each in suggestions])
        return
    if not suggestions:
        print("The model has been taught all of these images, or near-duplicates of them.")
        return
    rows = [(each.path, each.reason, each.guess or "") for each in suggestions]
    print_table(("Image", "Reason", "Guess"), rows)
    print()
    if not classifier.classes:
        print_text(f"{model} has not been taught yet, so these are typical images.")
    if out is None:
        print("--out DIR copies them to a folder.")
    else:
        print_text(
            f"Copied {counted(len(rows), 'image')} to {out}. Sort them there into a folder for each"
            " class, teach that with learn, and ask again."
        )
