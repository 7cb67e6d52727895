from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import ModelFile, Relocation, load
from everlearn.core.text import printable

_NO_RESIZE = "Take only images of the model's input size, for TensorRT and OpenVINO."


def export(
    model: ModelFile,
    out: Annotated[Path, Argument(metavar="OUT", help="NAME.onnx, or NAME.everlearn to share.")],
    assignments: Relocation = None,
    no_resize: Annotated[bool, Option("--no-resize", help=_NO_RESIZE)] = False,
) -> None:
    """Write a model as ONNX, or as a copy to share that has no paths, notes or thumbnails."""
    load(model, assignments).export(out, resize=not no_resize)
    if out.suffix.lower() == ".onnx":
        print(printable(f"Wrote {out}. ONNX Runtime gives the same answers as the model."))
    else:
        print(printable(f"Wrote {out}, without paths, notes, thumbnails or removed images."))
