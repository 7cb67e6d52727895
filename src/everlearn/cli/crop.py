from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import Device, ModelFile, Relocation, load, print_outcome

_BOX = "Left, top, right and bottom, in fractions or pixels. 0,0,1,1 is the whole image."
_TAUGHT = "The taught images: keep if the camera moved; reread or remove if the region changed."


def crop(
    model: ModelFile,
    box: Annotated[str, Argument(metavar="L,T,R,B", help=_BOX)],
    taught: Annotated[str | None, Option(metavar="CHOICE", help=_TAUGHT)] = None,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Change the region of each image that a model reads."""
    classifier = load(model, assignments, device)
    classifier.set_crop(box, taught)
    change = classifier.last_change
    print_outcome(
        f"{change.description}." if change else "That is the crop already.", model, classifier
    )
