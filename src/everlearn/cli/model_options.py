"""What the commands that work on a model file share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from everlearn.cli.options import parse_assignments
from everlearn.core.errors import InputError
from everlearn.core.text import counted

if TYPE_CHECKING:
    from everlearn.classifier.api import Classifier
    from everlearn.classifier.export.exported import ExportedClassifier

ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="The model's file, such as shop.everlearn.")
]
AnyModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="The model's file, or an exported .onnx.")
]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or mps.")]
Strict = Annotated[bool, Option("--strict", help="Stop at a damaged image instead of skipping it.")]
Fps = Annotated[
    float | None, Option(metavar="N", help="Frames to read from each second of a video.")
]
OnlyLabel = Annotated[
    str | None, Option("--label", metavar="NAME", help="Only where the image has this label.")
]
Crop = Annotated[
    str | None,
    Option(
        metavar="L,T,R,B", help="Read this region, in fractions or pixels, not the model's crop."
    ),
]
Relocation = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="model.encoder_weights=FILE, if they have moved."),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="A list's path, label or split column, such as label=breed.",
    ),
]


def parse_columns(given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or []]
    if wrong := [role for role, _, name in pairs if not name.strip()]:
        raise InputError(f"--column needs ROLE=NAME, such as label=breed, not {wrong[0]!r}.")
    return {role.strip(): name for role, _, name in pairs}


def load(model: Path, assignments: list[str] | None = None, device: str = "cpu") -> "Classifier":
    """A model that exists. Its changes go straight to its file."""
    from everlearn.classifier.api import Classifier

    settings = parse_assignments(assignments)
    return Classifier.shared(model, settings=settings, device=device, create=False)


def load_any(
    model: Path, assignments: list[str] | None = None, device: str = "cpu"
) -> "Classifier | ExportedClassifier":
    if model.suffix.lower() != ".onnx":
        return load(model, assignments, device)
    if assignments or device not in ("auto", "cpu"):
        raise InputError(
            "An exported model has its weights inside, and runs on the CPU. "
            "Leave out --set and --device."
        )
    from everlearn.classifier.export.exported import ExportedClassifier

    return ExportedClassifier(model)


def print_outcome(done: str, path: Path, classifier: Any) -> None:
    from everlearn.reports.terminal import print_text

    classes = classifier.classes
    size = f"{counted(len(classes), 'class')} and {counted(sum(classes.values()), 'image')}"
    print_text(f"{done} {path} has {size}.")
