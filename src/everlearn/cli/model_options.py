"""What the commands that work on a model file share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from everlearn.classifier.api import Classifier

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="The model's safetensors file.")]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or mps.")]
Strict = Annotated[bool, Option("--strict", help="Stop at a damaged image instead of skipping it.")]
Relocation = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="model.encoder_weights=FILE, if they have moved."),
]


def classifier_type() -> "type[Classifier]":
    """Import torch, and set this process up to encode images."""
    from everlearn.classifier.api import Classifier
    from everlearn.kernels.allocator import keep_freed_memory

    keep_freed_memory()
    return Classifier


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def print_outcome(done: str, path: Path, classifier: "Classifier") -> None:
    from everlearn.reports.terminal import print_text

    classes = classifier.classes
    size = f"{counted(len(classes), 'class')} and {counted(sum(classes.values()), 'image')}"
    print_text(f"{done} {path} has {size}.")
