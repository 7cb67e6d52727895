from typing import Annotated

from typer import Option

from everlearn.cli.model_options import ModelFile, classifier_type, counted, print_outcome


def forget(
    model: ModelFile,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME", help="A class. Repeat it for more.")
    ] = None,
    images: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="An image, folder, archive or CSV list. Repeat it for more."),
    ] = None,
) -> None:
    """Remove classes or images, as if the model had never seen them."""
    with classifier_type().editing(model, device="cpu", create=False) as classifier:
        removed = classifier.forget(classes, images or None)
    print_outcome(f"Forgot {counted(removed, 'image')}.", model, classifier)
