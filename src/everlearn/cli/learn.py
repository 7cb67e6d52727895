from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import (
    Device,
    ModelFile,
    Strict,
    classifier_type,
    counted,
    print_outcome,
)
from everlearn.cli.options import Assignments, Cluster, parse_assignments

_SOURCES = "Class folders, an archive of them, parquet, or a CSV list of path and label."
_METHODS = "slda (the default), ridge, mufan, or another that needs no task at test time."


def learn(
    model: ModelFile,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=_SOURCES)],
    method: Annotated[str | None, Option(metavar="M", help=_METHODS)] = None,
    encoder: Annotated[
        str | None, Option(metavar="E", help="facebook/dinov2-small, or a timm model.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="Put every image in this class.")
    ] = None,
    strict: Strict = False,
    ray: Cluster = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Teach a model more images and classes, or create it."""
    settings = parse_assignments(assignments)
    editing = classifier_type().editing(model, method, encoder, settings=settings, device=device)
    with editing as classifier:
        learned = classifier.learn(sources, label, strict=strict, ray=ray)
    parts = [f"Learned {counted(learned.added, 'image')}"]
    parts += [f"added {counted(len(learned.new_classes), 'class')}"] if learned.new_classes else []
    parts += [f"already had {learned.repeated:,}"] if learned.repeated else []
    parts += [f"skipped {len(learned.skipped):,}"] if learned.skipped else []
    print_outcome(f"{', '.join(parts)}.", model, classifier)
