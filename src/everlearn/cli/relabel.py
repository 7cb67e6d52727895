from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import ModelFile, OnlyLabel, load, print_outcome
from everlearn.core.text import counted


def relabel(
    model: ModelFile,
    images: Annotated[
        list[str], Argument(metavar="IMAGE", help="Files, folders, or ids from audit or explain.")
    ],
    to: Annotated[str, Option(metavar="NAME", help="The right class. It may be a new one.")],
    label: OnlyLabel = None,
) -> None:
    """Move taught images to another class."""
    classifier = load(model)
    moved = classifier.relabel(images, to, label=label)
    print_outcome(f"Moved {counted(moved, 'image')} to {to}.", model, classifier)
