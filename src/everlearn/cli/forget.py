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
    if not dry_run:
        with changing(model) as classifier:
            removed = classifier.forget(classes, images or None, label=label)
        print_outcome(f"Forgot {counted(removed, 'image')}.", model, classifier)
        return
    from everlearn.reports.terminal import print_table

    classifier = load(model)
    going = classifier.select(classes, images or None, label=label).classes
    print(f"Would forget {counted(sum(going.values()), 'image')}. Nothing was changed.\n")
    left = {name: classifier.classes[name] - count for name, count in going.items()}
    rows = [(name, f"{going[name]:,}", f"{n:,}" if n else "none") for name, n in left.items()]
    print_table(("Class", "Would go", "Left"), rows, numbers_from=1)
