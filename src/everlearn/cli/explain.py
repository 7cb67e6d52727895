from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from everlearn.cli.inspection import verdict
from everlearn.cli.model_options import Crop, Device, ModelFile, Relocation, load
from everlearn.cli.options import AsJson, print_json
from everlearn.core.errors import InputError
from everlearn.core.files import replacing
from everlearn.core.folders import user_path

if TYPE_CHECKING:
    from PIL.PngImagePlugin import PngInfo

_SOFTWARE = "everlearn explain"


def explain(
    model: ModelFile,
    image: Annotated[str, Argument(metavar="IMAGE")],
    out: Annotated[
        Path | None, Option(metavar="PNG", help="Draw the evidence on the image.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="Show the evidence for this class, not the best.")
    ] = None,
    crop: Crop = None,
    as_json: AsJson = False,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Show the taught images that are nearest to an image, and where its evidence lies."""
    from everlearn.classifier.results import Inspection
    from everlearn.reports.terminal import print_table, print_text

    if out is not None and out.suffix.lower() != ".png":
        raise InputError(f"The picture's name must end in .png, unlike {out}.")
    if out is not None and user_path(out).exists() and not _is_ours(user_path(out)):
        raise InputError(f"{out} exists, and explain did not draw it. Name a new file.")
    result = load(model, assignments, device).explain(image, label=label, crop=crop)
    if out is not None:
        with replacing(user_path(out)) as scratch:
            result.picture(image).save(scratch, "PNG", pnginfo=_signature())
    if as_json:
        print_json(asdict(result))
        return
    answer = result.prediction
    best = ", ".join(f"{guess.label} {guess.confidence:.0%}" for guess in answer.top)
    if isinstance(answer, Inspection):
        best = verdict(answer)
    print_text(f"{answer.path} is {answer.label or 'unknown'} ({best}).")
    if rows := [(e.id, e.path or "", e.label, f"{e.similarity:.2f}") for e in result.neighbours]:
        print()
        print_table(("Id", "Nearest taught image", "Label", "Similarity"), rows, numbers_from=3)
    if out is not None:
        print()
        shown = (
            "how it differs from a good" if isinstance(answer, Inspection) else "the evidence for"
        )
        print_text(f"Wrote {out}, which shows {shown} {result.label}.")


def _signature() -> "PngInfo":
    from PIL.PngImagePlugin import PngInfo

    info = PngInfo()
    info.add_text("Software", _SOFTWARE)
    return info


def _is_ours(picture: Path) -> bool:
    from PIL import Image

    with (
        suppress(OSError, Image.DecompressionBombError),
        Image.open(picture, formats=["PNG"]) as png,
    ):
        return png.info.get("Software") == _SOFTWARE
    return False
