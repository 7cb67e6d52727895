"""Which classes a run uses, in what order, and which of their images train or evaluate."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.seeding import derive_seed
from everlearn.data.cache import Dataset, Split
from everlearn.data.config import DataConfig
from everlearn.streams.config import Order, ScenarioConfig


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


def kept_labels(dataset: Dataset, data: DataConfig) -> list[int]:
    labels = np.unique(dataset.train.labels).tolist()
    if not labels:
        raise InputError(f"{data.source} has no training images.")
    if data.classes is not None and data.classes > len(labels):
        raise InputError(f"data.classes={data.classes}, but {data.source} has {len(labels)}.")
    return labels[: data.classes]


def ordered(kind: str, labels: list[int], names: list[str], order: Order, seed: int) -> list[int]:
    """The labels of classes or domains, in the order that `scenario.KIND_order` asks for."""
    if order == "natural":
        return labels
    if order == "shuffled":
        return generator(seed, f"{kind} order").permutation(labels).tolist()
    by_name = {names[label]: label for label in labels}

    def find(entry: int | str) -> int:
        # A class's number is its label, but CORe50's sessions are named by numbers.
        named = isinstance(entry, str) or kind == "domain"
        if named and (name := unicodedata.normalize("NFC", str(entry))) in by_name:
            return by_name[name]
        if kind == "class" and str(entry).isdecimal() and int(entry) in labels:
            return int(entry)
        raise unknown_name(f"{kind} in scenario.{kind}_order", str(entry), by_name)

    given = [find(entry) for entry in order]
    if sorted(given) != labels:
        kinds = "classes" if kind == "class" else "domains"
        raise InputError(f"scenario.{kind}_order must list each of the {len(labels)} {kinds} once.")
    return given


def class_rows(
    dataset: Dataset, label: int, data: DataConfig, domain: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """One class's training and evaluation rows. They do not depend on the other classes."""

    def shuffled(split: Split, purpose: str) -> np.ndarray:
        wanted = split.labels == label
        if domain is not None:
            wanted &= split.domains == domain
        return generator(data.seed, purpose, label).permutation(np.flatnonzero(wanted))

    train = shuffled(dataset.train, "train")
    if dataset.test is None:
        train, test = _set_aside(train, data.holdout)
    else:
        test = shuffled(dataset.test, "test")
    if data.validation:
        train, test = _set_aside(train, data.validation)
    return train[: data.train_per_class], test[: data.test_per_class]


def long_tail(rows: Sequence[np.ndarray], scenario: ScenarioConfig, seed: int) -> list[np.ndarray]:
    """The class of rank i keeps `largest × imbalance ^ (i / (classes − 1))` images, or one."""
    ranks = np.linspace(0, 1, len(rows))
    if scenario.imbalance_order == "shuffled":
        ranks = generator(seed, "imbalance").permutation(ranks)
    counts = max(map(len, rows)) * scenario.imbalance**ranks + 1e-9  # or 5 could round down to 4
    return [own[: max(1, math.floor(count))] for own, count in zip(rows, counts, strict=True)]


def _set_aside(rows: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """At least one image for each side, where there are two."""
    count = min(max(round(share * len(rows)), 1), len(rows) - 1) if share else 0
    return rows[count:], rows[:count]


def rows_in_use(dataset: Dataset, data: DataConfig) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows that a run of any seed may read. The rest need no decoding."""
    domains = [None, *range(len(dataset.domain_names or ()))]
    labels = kept_labels(dataset, data)
    pairs = [class_rows(dataset, label, data, domain) for label in labels for domain in domains]
    train, test = map(np.concatenate, zip(*pairs, strict=True))
    if data.validation or dataset.test is None:
        return np.concatenate([train, test]), test[:0]
    return train, test
