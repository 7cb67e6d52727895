from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import load, print_outcome
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.text import counted

_CROP = "The merged model's crop, if the models' crops differ. 0,0,1,1 is the whole image."


def merge(
    out: Annotated[Path, Argument(metavar="OUT", help="A new file, or one of the models.")],
    models: Annotated[list[Path], Argument(metavar="MODEL")],
    crop: Annotated[str | None, Option(metavar="L,T,R,B", help=_CROP)] = None,
) -> None:
    """Make the model that saw the images of all these models."""
    from everlearn.classifier.api import Classifier

    target = user_path(out).resolve()
    distinct = {user_path(path).resolve(): path for path in models}
    count = counted(len(distinct), "model")
    if target in distinct:  # it keeps its own crop, privacy, lesson numbers and history
        base = load(distinct.pop(target))
    elif target.exists():
        raise InputError(
            f"{out} exists, and merging would replace it. "
            f"Name a new file first, or add to it with: merge {out} {out} OTHER..."
        )
    else:
        base = Classifier.load(distinct.pop(next(iter(distinct))), device="cpu")
    base.merge(*map(load, distinct.values()), crop=crop).save(out)
    print_outcome(f"Merged {count}.", out, base)
