from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import (
    Device,
    Fps,
    ModelFile,
    Strict,
    classifier_type,
    counted,
    print_outcome,
)
from everlearn.cli.options import Assignments, Cluster, parse_assignments
from everlearn.core.folders import user_path

_SOURCES = "Class folders of images or videos, an archive, parquet, or a CSV list with labels."
_METHODS = "slda (the default), ridge, mufan, or another that needs no task at test time."


def learn(
    model: ModelFile,
    sources: Annotated[list[str], Argument(metavar="SOURCE", help=_SOURCES)],
    method: Annotated[str | None, Option(metavar="M", help=_METHODS)] = None,
    encoder: Annotated[
        str | None, Option(metavar="E", help="facebook/dinov2-small, or a timm model.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="Put every image in this class.")
    ] = None,
    fast: Annotated[
        bool, Option("--fast", help="For a new model: smaller images and an int8 encoder.")
    ] = False,
    note: Annotated[str | None, Option(metavar="TEXT", help="Shown by history.")] = None,
    fps: Fps = None,
    strict: Strict = False,
    ray: Cluster = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Teach a model more images and classes, or create it."""
    from everlearn.data.items import some

    settings = parse_assignments(assignments)
    editing = classifier_type().editing(
        model, method, encoder, settings=settings, device=device, fast=fast
    )
    with editing as classifier:
        is_new = not user_path(model).exists()  # said aloud, because its name may be a typo
        learned = classifier.learn(sources, label, strict=strict, ray=ray, note=note, fps=fps)
    parts = [f"Learned {counted(learned.added, 'image')}"]
    if names := learned.new_classes:
        parts += [f"added {counted(len(names), 'class')} ({some(names)})"]
    parts += [f"already had {learned.repeated:,}"] if learned.repeated else []
    parts += [f"skipped {len(learned.skipped):,}"] if learned.skipped else []
    start = "Started a new model. " if is_new else ""
    print_outcome(f"{start}{', '.join(parts)}.", model, classifier)
