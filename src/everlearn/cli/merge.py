from pathlib import Path
from typing import Annotated

from typer import Argument

from everlearn.cli.model_options import classifier_type, counted, print_outcome
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path


def merge(
    out: Annotated[Path, Argument(metavar="OUT", help="A new file, or one of the models.")],
    models: Annotated[list[Path], Argument(metavar="MODEL")],
) -> None:
    """Make the model that saw the images of all these models."""
    from everlearn.classifier.model_file import ModelFile

    kind = classifier_type()
    out = user_path(out)
    distinct = {user_path(path).resolve(): path for path in models}
    with ModelFile(out).locked():
        if out.exists() and out.resolve() not in distinct:
            raise InputError(
                f"{out} exists, and merging would replace it. "
                "Name a new file first, or list it among the models too."
            )
        # A model that is merged into keeps its own crop, privacy and lesson numbers.
        order = sorted(distinct, key=lambda path: path != out.resolve())
        first, *others = (kind.load(distinct[path], device="cpu") for path in order)
        first.merge(*others).save(out)
    print_outcome(f"Merged {counted(len(distinct), 'model')}.", out, first)
