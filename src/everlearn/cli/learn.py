from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from everlearn.cli.model_options import (
    Columns,
    Device,
    Fps,
    ModelFile,
    Strict,
    classifier_type,
    counted,
    parse_columns,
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
    columns: Columns = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show the classes and counts that were understood.")
    ] = False,
    strict: Strict = False,
    ray: Cluster = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Teach a model more images and classes, or create it."""
    from everlearn.classifier.spec import combined
    from everlearn.data.items import some

    settings = parse_assignments(assignments)
    reading: dict[str, Any] = {"fps": fps, "columns": parse_columns(columns)}
    if dry_run:
        _check_settings(model, combined(method, encoder, settings, fast), device)
        _preview(sources, label, reading)
        return
    editing = classifier_type().editing(
        model, method, encoder, settings=settings, device=device, fast=fast
    )
    with editing as classifier:
        is_new = not user_path(model).exists()  # said aloud, because its name may be a typo
        learned = classifier.learn(sources, label, strict=strict, ray=ray, note=note, **reading)
    parts = [f"Learned {counted(learned.added, 'image')}"]
    if names := learned.new_classes:
        parts += [f"added {counted(len(names), 'class')} ({some(names)})"]
    parts += [f"already had {learned.repeated:,}"] if learned.repeated else []
    parts += [f"skipped {len(learned.skipped):,}"] if learned.skipped else []
    start = "Started a new model. " if is_new else ""
    print_outcome(f"{start}{', '.join(parts)}.", model, classifier)


def _check_settings(model: Path, settings: dict[str, Any], device: str) -> None:
    """As far as is possible without downloading an encoder."""
    from everlearn.classifier.spec import ModelSpec
    from everlearn.core.device import choose_device

    choose_device(device)
    if user_path(model).exists():
        classifier_type().load(model, settings=settings, device="cpu")
    else:
        ModelSpec.resolve(settings)


def _preview(sources: list[str], label: str | None, reading: dict[str, Any]) -> None:
    from everlearn.classifier.reading import labelled
    from everlearn.core.log import warn
    from everlearn.data.frames import drop_similar
    from everlearn.data.items import is_missing, some
    from everlearn.reports.terminal import print_table

    opened = labelled(sources, label, **reading)
    train = [item for each in opened for item in drop_similar(each.train)]
    test = [item for each in opened for item in each.test or ()]
    if missing := dict.fromkeys(filter(is_missing, train + test)):
        warn(f"Not found, and not counted: {some([item.name for item in missing], 3)}.")
    taught, tested = (Counter(i.label for i in part if i not in missing) for part in (train, test))
    names = dict.fromkeys(name for each in opened for name in each.class_names)
    rows = [(name, f"{taught[name]:,}", f"{tested[name]:,}") for name in names]
    print_table(("Class", "To learn", "Left for evaluate"), rows, numbers_from=1)
    print(
        f"\nFound {counted(taught.total(), 'image')} to learn, in {counted(len(taught), 'class')}. "
        "Nothing was changed, and the images were not checked for damage."
    )
