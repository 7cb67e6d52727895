from contextlib import nullcontext
from typing import Annotated

from typer import Option

from everlearn.cli.model_options import ModelFile, OnlyLabel, changing, counted, load, print_outcome


def forget(
    model: ModelFile,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME", help="A class. Repeat it for more.")
    ] = None,
    images: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="An image, id, folder, archive or list. Repeat it for more."),
    ] = None,
    label: OnlyLabel = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove classes or images, as if the model had never seen them."""
    with nullcontext(load(model)) if dry_run else changing(model) as classifier:
        count = classifier.forget(classes, images or None, label=label, dry_run=dry_run)
    if dry_run:
        print(f"Would forget {counted(count, 'image')}. Nothing was changed.")
    else:
        print_outcome(f"Forgot {counted(count, 'image')}.", model, classifier)
