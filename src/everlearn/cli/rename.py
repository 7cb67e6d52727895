from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import ModelFile, load, print_outcome


def rename(
    model: ModelFile,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    join: Annotated[bool, Option("--join", help="NEW is a class already: make them one.")] = False,
) -> None:
    """Give a class another name, or join two classes."""
    classifier = load(model)
    classifier.rename(old, new, join=join)
    print_outcome(f"Renamed {old} to {new}.", model, classifier)
