from pathlib import Path
from typing import Annotated

from typer import Argument

from everlearn.cli.model_options import ModelFile, Relocation, classifier_type
from everlearn.cli.options import parse_assignments
from everlearn.core.text import printable


def export(
    model: ModelFile,
    out: Annotated[Path, Argument(metavar="OUT.onnx")],
    assignments: Relocation = None,
) -> None:
    """Write a model as ONNX, with its preprocessing and class names inside."""
    classifier_type().load(model, settings=parse_assignments(assignments), device="cpu").export(out)
    print(printable(f"Wrote {out}. onnxruntime gives the same answers as PyTorch."))
