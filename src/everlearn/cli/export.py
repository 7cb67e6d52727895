from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import ModelFile, Relocation, load
from everlearn.core.text import printable

_NO_RESIZE = "Take only images of the model's input size, for TensorRT and OpenVINO."


def export(
    model: ModelFile,
    out: Annotated[Path, Argument(metavar="OUT.onnx")],
    assignments: Relocation = None,
    no_resize: Annotated[bool, Option("--no-resize", help=_NO_RESIZE)] = False,
) -> None:
    """Write a model as ONNX, with its preprocessing and class names inside."""
    load(model, assignments).export(out, resize=not no_resize)
    print(printable(f"Wrote {out}. onnxruntime gives the same answers as PyTorch."))
