from typing import Annotated

from typer import Argument, Option

from everlearn.cli.history import by_class, local_time
from everlearn.cli.model_options import ModelFile, load, print_outcome

_ID_SHOWN = 8


def undo(
    model: ModelFile,
    lesson: Annotated[
        int | None, Option(metavar="N", help="Take back this lesson from history instead.")
    ] = None,
) -> None:
    """Take back the last change, or any lesson. Its files are not needed."""
    classifier = load(model)
    change = classifier.undo(lesson)
    done = f"Undone: {change.description}." if change.undone else f"{change.description}."
    print_outcome(done, model, classifier)


def redo(model: ModelFile) -> None:
    """Make the change that was last undone again."""
    classifier = load(model)
    print_outcome(f"Redone: {classifier.redo().description}.", model, classifier)


def restore(
    model: ModelFile,
    change: Annotated[
        str | None, Argument(metavar="[ID]", help="Without it, list what can be restored.")
    ] = None,
) -> None:
    """Bring back images that were removed or undone in the last 30 days."""
    from everlearn.reports.terminal import print_table

    classifier = load(model)
    if change is not None:
        print_outcome(f"{classifier.restore(change).description}.", model, classifier)
    elif removed := classifier.removed():
        rows = [
            (e.change[:_ID_SHOWN], e.description, by_class(e.classes), local_time(e.until))
            for e in removed
        ]
        print_table(("Id", "Change", "Images", "Kept until"), rows)
    else:
        print("The model holds no removed images.")
