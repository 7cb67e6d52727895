"""Data sets by name: where each is published, and fetching it once."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.extras import require_extra
from everlearn.core.folders import cache_folder, cache_lock, download_mark
from everlearn.core.progress import progress_bar
from everlearn.data.datasets.arrays import DIGIT_NAMES, array_items
from everlearn.data.items import Source, gather
from everlearn.data.readers.files import is_hidden

DIGITS = "digits"
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Published:
    mirrors: tuple[str, ...]
    checksums: dict[str, str]  # md5, by file name
    system_copy: Path | None = None


def _idx_files(*checksums: str) -> dict[str, str]:
    parts = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
    return {f"{part}-ubyte.gz": md5 for part, md5 in zip(parts, checksums, strict=True)}


_TORONTO = ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/")
PUBLISHED = {
    "cifar10": Published(_TORONTO, {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"}),
    "cifar100": Published(
        _TORONTO, {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"}
    ),
    "svhn": Published(
        ("http://ufldl.stanford.edu/housenumbers/",),
        {
            "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
            "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
        },
    ),
    "core50": Published(
        ("http://bias.csr.unibo.it/maltoni/download/core50/",),
        {"core50_128x128.zip": "745f3373fed08d69343f1058ee559e13"},
    ),
    "mini-imagenet": Published((), {}),
    "tiny-imagenet": Published(
        ("http://cs231n.stanford.edu/",),
        {"tiny-imagenet-200.zip": "90528d7ca1a48142e341f4ef8d21d0de"},
    ),
    "mnist": Published(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"),
        _idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Published(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        _idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        system_copy=Path("/usr/share/datasets/fashion-mnist"),  # Debian's dataset-fashion-mnist
    ),
}
NAMES = (*PUBLISHED, DIGITS)
CLASS_COUNTS = dict.fromkeys(NAMES, 10) | {
    "cifar100": 100,
    "core50": 50,
    "mini-imagenet": 100,
    "tiny-imagenet": 200,
}
_NOTES = (".txt", ".md", ".html", ".url", ".log")  # which alone are no copy of a data set


def find(text: str) -> str | None:
    """The data set that `text` names, in any case, with or without hyphens."""
    bare = re.sub(r"[-_ ]", "", text.lower())
    return next((name for name in NAMES if name.replace("-", "") == bare), None)


def read_digits() -> Source:
    require_extra("research", "The data set digits")
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    return gather(array_items(DIGITS, images, digits.target, DIGIT_NAMES))


def fetch(name: str) -> Path:
    """The folder that holds the set. Files put there by hand are taken as they are."""
    published, folder = PUBLISHED[name], cache_folder() / "datasets" / name
    files = (path.name for path in folder.glob("*") if path.suffix.lower() not in _NOTES)
    present = {file for file in files if not is_hidden(file)}
    missing = [file for file in published.checksums if file not in present]
    in_another_form = bool(present) and len(missing) == len(published.checksums)
    if in_another_form or (present and not missing):
        return folder
    system = published.system_copy
    if system and all((system / file).is_file() for file in published.checksums):
        return system
    if not published.mirrors:
        raise InputError(
            f"{name} has no public download. Put your copy, as an archive or a folder of images, "
            f"in {folder}, or give its path."
        )
    with cache_lock(folder / ".lock"):
        for file in missing:
            if not (folder / file).exists():  # another process may have fetched it meanwhile
                _download(published, folder / file, missing)
    return folder


def _download(published: Published, target: Path, wanted: list[str]) -> None:
    require_extra("research", "Downloading a data set")
    import pooch
    import requests

    # In a hidden folder, so that what a killed download leaves is not taken for a copy.
    staging = target.parent / ".download"
    md5 = f"md5:{published.checksums[target.name]}"
    for mirror in published.mirrors:
        try:
            with progress_bar(target.name) as update:
                download = pooch.HTTPDownloader(_PoochBar(update), 2**18, timeout=_TIMEOUT_SECONDS)
                fetched = pooch.retrieve(
                    mirror + target.name, md5, path=staging, downloader=download
                )
            Path(fetched).replace(target)
            download_mark(target).touch()
            return
        except requests.HTTPError as error:
            problem = (
                f"the server answered {getattr(error.response, 'status_code', 'with an error')}"
            )
        except requests.RequestException:
            problem = "the server cannot be reached, or the transfer was cut off"
        except ValueError:
            problem = "what the server sent has the wrong checksum"
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    files = ", ".join(file for file in wanted if not (target.parent / file).exists())
    raise EverlearnError(
        f"Cannot download {target.name}: {problem}. Get {files} from {published.mirrors[0]} "
        f"or another copy, put that in {target.parent}, and run the same command again."
    )


class _PoochBar:
    """Our progress bar behind the part of tqdm's interface that pooch calls."""

    def __init__(self, update: Callable[..., None]) -> None:
        self._update, self.total = update, 0

    def update(self, count: int) -> None:
        self._update(advance=count, total=self.total or None)

    def reset(self) -> None:
        self._update(completed=0)

    close = reset
