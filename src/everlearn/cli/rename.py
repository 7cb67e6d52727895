from typing import Annotated

from typer import Argument

from everlearn.cli.model_options import ModelFile, classifier_type, print_outcome


def rename(
    model: ModelFile,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
) -> None:
    """Give a class another name."""
    with classifier_type().editing(model, device="cpu", create=False) as classifier:
        classifier.rename(old, new)
    print_outcome(f"Renamed {old} to {new}.", model, classifier)
