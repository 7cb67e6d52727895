"""Model files of formats 1 and 2, and their side files, as the tables of format 3.

They were safetensors files. Their calibration is left behind where it can be fitted again.
"""

import json
import shutil
import zlib
from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
import safetensors

from everlearn.core.files import real_path
from everlearn.core.versions import require_version
from everlearn.data.items import class_name
from everlearn.store import features, history, schema
from everlearn.store.contents import LABEL, NO_LESSON, ImageRecord, add_images
from everlearn.store.errors import Damaged

Arrays = dict[str, np.ndarray]
Metadata = dict[str, Any]


def state_of(path: Path) -> object:
    """It differs once the file or its side files have changed."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, sorted(_side_folder(path).glob("*"))


def remove_side_files(path: Path) -> None:
    shutil.rmtree(_side_folder(path), ignore_errors=True)


def migrate(path: Path, db: Connection) -> None:
    """Fill the empty tables of `db`."""
    arrays, metadata = _load(path, "model", 2)
    # Side files that name another checksum belong to a file that has been replaced.
    side_files = _side_folder(real_path(path)).glob(f"{metadata['checksum']}-*.safetensors")
    lessons = [_load(each, "lesson", 1) for each in sorted(side_files)]
    try:
        db.execute("BEGIN")
        if metadata["format_version"] == 1 and "widths" in metadata:
            arrays, metadata = _with_one_view(arrays, metadata)
        _add_model(db, arrays, metadata, lessons)
        schema.set_facts(db, {"revision": f"{metadata['checksum']}+{len(lessons)}"})
        db.execute("COMMIT")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Damaged(f"{path} is damaged: {' '.join(str(error).split())[:200]}") from None


def _with_one_view(arrays: Arrays, metadata: Metadata) -> tuple[Arrays, Metadata]:
    """The one embedding of a closed-form model of format 1 is the summary view."""
    renamed = {key.replace("head.", "heads.summary."): each for key, each in arrays.items()}
    # It stored the settings of a trained network too, which had no effect.
    settings = {
        key: value
        for key, value in metadata["settings"].items()
        if not key.startswith("model.") or key in ("model.encoder", "model.encoder_weights")
    }
    return renamed, metadata | {
        "settings": settings | {"method.views": ["summary"]},
        "views": {"summary": sum(metadata["widths"])},
        "summary_width": metadata["widths"][0],
        "encoder": {"sha256": metadata["encoder_sha256"]},
    }


def _add_model(
    db: Connection, arrays: Arrays, metadata: Metadata, lessons: list[tuple[Arrays, Metadata]]
) -> None:
    settings, is_trained = dict(metadata["settings"]), "views" not in metadata
    schema.set_facts(db, {"settings": settings, "settings_version": metadata["format_version"]})
    ids = history.class_ids(db, {}, metadata["classes"])
    if len(ids) != len(metadata["classes"]):
        raise ValueError("its classes are inconsistent")
    classes = np.array(list(ids.values()), np.int64)
    counts = arrays["classes.counts"] if is_trained else None

    readings = _add_images(db, arrays, metadata, ids)
    schema.set_facts(db, {"next_lesson": int(metadata.get("next_lesson", 1))})
    for side_arrays, side_metadata in lessons:
        ids |= history.class_ids(db, ids, side_metadata["classes"])
        _add_images(db, side_arrays, side_metadata, ids)

    if is_trained:
        state = {key: each for key, each in arrays.items() if not key.startswith("images.")}
        features.write_arrays(db, state, "trained.")
        schema.set_facts(db, {"task_sizes": metadata["task_sizes"]})
    else:
        schema.set_facts(db, {"encoding": _encoding(metadata)})
        sums = _under("heads.", arrays)
        if settings["classifier.fixed_size"]:
            counts = sums[f"{next(iter(metadata['views']))}.counts"]
            _add_sums(db, "fixed", sums, _sample(arrays, classes) | {"classes": classes})
        elif sums and settings["method.name"] != "ridge":  # whose random features are drawn anew
            labels, weights = classes[arrays["images.labels"]], np.ones(len(readings))
            members = {"readings": readings, "labels": labels, "weights": weights}
            _add_sums(db, "checkpoint", sums, members | {"classes": classes})
    if settings["classifier.fixed_size"] and counts is not None:
        history.add_tallies(db, dict(zip(classes.tolist(), counts.tolist(), strict=True)))

    for name in ids:  # a no-break space is now read as a space
        if class_name(name) not in ids:
            db.execute("UPDATE names SET name = ? WHERE name = ?", [class_name(name), name])

    precision, confidence, stale = metadata.get("threshold", (0, 0, False))
    if precision:
        tuning: dict[str, Any] = {"precision": float(precision), "confidence": float(confidence)}
        if counts is not None and not stale:
            tuning["basis"] = [int(counts.sum()), settings["data.crop"]]
        row = json.dumps(tuning), history.ALWAYS
        db.execute("INSERT INTO options VALUES ('tuning', ?, ?)", row)


def _add_images(
    db: Connection, arrays: Arrays, metadata: Metadata, ids: Mapping[str, int]
) -> np.ndarray:
    """Each lesson becomes a change. Returns the reading of each of the file's rows."""
    digests = [row.tobytes() for row in arrays["images.digests"]]
    classes = [ids[metadata["classes"][label]] for label in arrays["images.labels"].tolist()]
    lessons, notes = [], [([NO_LESSON], None, 0)] * len(digests)
    if "images.notes" in arrays:
        lessons, notes = json.loads(arrays["images.notes"].tobytes())
    pictures = arrays.get("images.thumbnails", np.zeros(0, np.uint8)).tobytes()
    bounds = pairwise(accumulate((size for *_, size in notes), initial=0))
    embeddings = arrays.get("images.embeddings")
    if embeddings is not None and len(embeddings) != len(digests):
        raise ValueError("its embeddings do not match its images")

    readings, by_lesson = [], defaultdict(list)
    rows = zip(digests, classes, notes, bounds, strict=True)
    for position, (digest, label, (numbers, path, _), (start, end)) in enumerate(rows):
        image = features.image_id(digest)
        # The file does not say under which crop it was read, so teaching it again reads it again.
        framing = "" if embeddings is None else str(zlib.crc32(embeddings[position]))
        readings.append(reading := features.reading_id(image, framing))
        add_images(db, [ImageRecord(image, digest, digest, path)])
        if embeddings is not None:
            embedding = embeddings[position].tobytes()
            features.add_feature(db, image, reading, features.EMBEDDING, embedding)
        if end > start:
            features.add_feature(db, image, reading, features.THUMBNAIL, pictures[start:end])
        for number in numbers:
            # One turn for all, because an image under several labels counted for each.
            by_lesson[number].append((0, image, reading, label, number, 0, 0))

    history.add_labels(db, np.array(by_lesson.pop(NO_LESSON, []), LABEL), history.ALWAYS)
    for number, time, note, id in lessons:
        schema.set_facts(db, {"next_lesson": number})
        history.add_lesson(db, id, time, note)
        edit = history.Edit(db, "learn", final=embeddings is None, when=time)
        edit.add(np.array(by_lesson.pop(number), LABEL))
    if by_lesson:
        raise ValueError("an image belongs to no lesson")
    return np.array(readings, np.int64)


def _add_sums(db: Connection, name: str, sums: Arrays, members: Arrays) -> None:
    features.write_arrays(db, sums, f"{name}.sums.")
    features.write_arrays(db, members, f"{name}.members.")


def _encoding(metadata: Metadata) -> dict[str, Any]:
    settings, pinned = metadata["settings"], metadata["encoder"]
    if list(metadata["views"]) != list(settings["method.views"]):
        raise ValueError("its embeddings do not match its settings")
    return {
        "name": settings["model.encoder"],
        "size": settings["method.input_size"],
        "depths": settings["method.depths"],
        "views": metadata["views"],
        "summary_width": metadata["summary_width"],
        "sha256": pinned["sha256"],
        "revision": pinned.get("revision"),
        "int8_recipe": pinned.get("int8_recipe"),
    }


def _sample(arrays: Arrays, classes: np.ndarray) -> Arrays:
    """A fixed-size model with the summary view alone kept none."""
    if not (sample := _under("sample.", arrays)):
        return {}
    filled = sample["labels"] >= 0
    return {
        "embeddings": sample["embeddings"][filled],
        "labels": classes[sample["labels"][filled]],
        "ranks": sample["ranks"][filled],
    }


def _load(path: Path, kind: str, newest_version: int) -> tuple[Arrays, Metadata]:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = json.loads((file.metadata() or {}).get("everlearn", "{}"))
            if not isinstance(metadata, dict) or metadata.get("kind") != kind:
                raise Damaged(f"{path} is not an everlearn {kind} file.")
            require_version(path, metadata.get("format_version"), newest_version)
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise Damaged(f"{path} is cut short, damaged or not a {kind} file ({error}).") from None
    if _checksum(arrays, metadata) != metadata.get("checksum"):
        raise Damaged(f"{path} is damaged: its contents do not match their checksum.")
    return arrays, metadata


def _checksum(arrays: Arrays, metadata: Metadata) -> int:
    fields = {key: value for key, value in metadata.items() if key != "checksum"}
    forms = {name: [f"torch.{each.dtype}", *each.shape] for name, each in arrays.items()}
    total = zlib.crc32(json.dumps([fields, forms], sort_keys=True).encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return total


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {
        key.removeprefix(prefix): each for key, each in arrays.items() if key.startswith(prefix)
    }


def _side_folder(path: Path) -> Path:
    return path.with_name(f".{path.name}.lessons")
