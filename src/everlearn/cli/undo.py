from typing import Annotated

from typer import Option

from everlearn.cli.model_options import ModelFile, changing, counted, print_outcome


def undo(
    model: ModelFile,
    lesson: Annotated[
        int | None, Option(metavar="N", help="Its number in history. The last by default.")
    ] = None,
) -> None:
    """Remove a lesson, as if it had never been given. Its files are not needed."""
    with changing(model) as classifier:
        before = sum(classifier.classes.values())
        undone = classifier.undo(lesson)
    removed = counted(before - sum(classifier.classes.values()), "image")
    print_outcome(f"Undid lesson {undone.lesson}, which removed {removed}.", model, classifier)
