from typing import Annotated

from typer import Option

from everlearn.cli.model_options import ModelFile, OnlyLabel, load, print_outcome
from everlearn.core.text import counted

Classes = Annotated[
    list[str] | None, Option("--class", metavar="NAME", help="A class. Repeat it for more.")
]
Images = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="An image, id, folder, archive or list. Repeat it for more."),
]


def remove(
    model: ModelFile, classes: Classes = None, images: Images = None, label: OnlyLabel = None
) -> None:
    """Take classes or images out. They can be restored for 30 days."""
    classifier = load(model)
    count = classifier.remove(classes, images or None, label=label)
    print_outcome(f"Removed {counted(count, 'image')}.", model, classifier)


def forget(
    model: ModelFile,
    classes: Classes = None,
    images: Images = None,
    label: OnlyLabel = None,
    removed: Annotated[
        bool, Option("--removed", help="All the images that were removed or undone.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Erase classes or images for good, as if the model had never seen them."""
    classifier = load(model)
    count = classifier.forget(
        classes or None, images or None, label=label, removed=removed, dry_run=dry_run
    )
    if dry_run:
        print(f"Would forget {counted(count, 'image')}. Nothing was changed.")
    else:
        print_outcome(f"Forgot {counted(count, 'image')}.", model, classifier)
