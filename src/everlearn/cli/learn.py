from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from everlearn.cli.model_options import (
    Columns,
    Crop,
    Device,
    Fps,
    ModelFile,
    Strict,
    parse_columns,
    print_outcome,
)
from everlearn.cli.options import AsJson, Assignments, Cluster, parse_assignments, print_json
from everlearn.core.folders import user_path
from everlearn.core.text import counted

if TYPE_CHECKING:
    from everlearn.classifier.results import Learned

_SOURCES = "Class folders of images or videos, an archive, parquet, or a CSV list with labels."
_METHODS = "slda (the default), ridge, mufan, or another that needs no task at test time."
_ONE_CLASS = (
    "With one class, an answer can only be that class or unknown. Next, teach the things that "
    "must not pass for it. Or, to find defects in such parts, start a new model with --inspect."
)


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
    inspect: Annotated[
        bool, Option("--inspect", help="For a new model: learn good parts, and find defects.")
    ] = False,
    note: Annotated[str | None, Option(metavar="TEXT", help="Shown by history.")] = None,
    crop: Crop = None,
    fps: Fps = None,
    columns: Columns = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show the classes and counts that were understood.")
    ] = False,
    as_json: AsJson = False,
    strict: Strict = False,
    ray: Cluster = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Teach a model more images and classes, or create it."""
    from everlearn.classifier.api import Classifier
    from everlearn.classifier.spec import combined

    settings = combined(method, encoder, parse_assignments(assignments), fast, inspect)
    reading: dict[str, Any] = {"fps": fps, "columns": parse_columns(columns)}
    is_new = not user_path(model).exists()  # said aloud, because its name may be a typo
    if dry_run:
        inspects = _check_settings(model, is_new, settings, device)
        _preview(sources, label, reading, inspects, as_json)
        return
    classifier = Classifier.shared(model, settings=settings, device=device, create="on change")
    learned = classifier.learn(
        sources, label, strict=strict, ray=ray, note=note, crop=crop, **reading
    )
    if as_json:
        print_json(asdict(learned))
        return
    inspects = classifier.info()["inspect"]
    print_outcome(_summary(learned, is_new, inspects), model, classifier)
    if len(classifier.classes) == 1 and not inspects:
        print(_ONE_CLASS)


def _summary(learned: "Learned", is_new: bool, inspects: bool) -> str:
    from everlearn.data.items import some

    parts = [f"Learned {counted(learned.added, 'image')}"]
    if inspects:  # whatever their label says
        parts[0] += " as good"
    if names := learned.new_classes:
        parts.append(f"added {counted(len(names), 'class')} ({some(names)})")
    if learned.relabelled:
        parts.append(f"moved {learned.relabelled:,} of them from another class")
    if learned.repeated:
        parts.append(f"already had {learned.repeated:,}")
    if learned.skipped:
        parts.append(f"skipped {len(learned.skipped):,}")
    return f"{'Started a new model. ' if is_new else ''}{', '.join(parts)}."


def _check_settings(model: Path, is_new: bool, settings: dict[str, Any], device: str) -> bool:
    """As far as is possible without downloading an encoder. Returns whether the model inspects."""
    from everlearn.classifier.api import Classifier
    from everlearn.classifier.spec import ModelSpec
    from everlearn.encoders.factory import check_device

    check_device(device)
    if is_new:
        return ModelSpec.resolve(settings).classifier.inspect
    return Classifier.shared(model, settings=settings, device="cpu", create=False).info()["inspect"]


def _preview(
    sources: list[str], label: str | None, reading: dict[str, Any], inspects: bool, as_json: bool
) -> None:
    from everlearn.classifier.inspection.sources import lessons
    from everlearn.classifier.reading import labelled
    from everlearn.core.log import warn
    from everlearn.data.frames import drop_similar
    from everlearn.data.items import is_missing, some
    from everlearn.reports.terminal import print_table

    opened = (lessons if inspects else labelled)(sources, label, **reading)
    train = [item for each in opened for item in drop_similar(each.train)]
    test = [item for each in opened for item in each.test or ()]
    if missing := dict.fromkeys(filter(is_missing, train + test)):
        warn(f"Not found, and not counted: {some([item.name for item in missing], 3)}.")
    taught, tested = (Counter(i.label for i in part if i not in missing) for part in (train, test))
    names = dict.fromkeys(name for each in opened for name in each.class_names)
    if as_json:
        classes, left = (
            {name: part[name] for name in names if part[name]} for part in (taught, tested)
        )
        print_json({"classes": classes, "left_for_evaluate": left})
        return
    rows = [(name, f"{taught[name]:,}", f"{tested[name]:,}") for name in names]
    print_table(("Class", "To learn", "Left for evaluate"), rows, numbers_from=1)
    print(
        f"\nFound {counted(taught.total(), 'image')} to learn, in {counted(len(taught), 'class')}. "
        "Nothing was changed, and the images were not checked for damage."
    )
