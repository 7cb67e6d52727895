"""How the time and memory of reading a source grow with its size, and how quickly limits refuse.

Linux only: python benchmarks/reading.py
"""

import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from everlearn.core.errors import InputError
from everlearn.data.sources import open_source

MEMORY_CAP, SECONDS_CAP = 2 * 2**30, 60


def files(folder: Path, count: int, classes: int = 20) -> Path:
    for number in range(count):
        (folder / str(number % classes)).mkdir(exist_ok=True)
        (folder / str(number % classes) / f"p{number}.jpg").touch()
    return folder


def listed(row: Callable[[int], str], header: str, name: str) -> Callable[[Path, int], Path]:
    def build(folder: Path, count: int) -> Path:
        (files(folder, count) / name).write_text(header + "\n".join(map(row, range(count))))
        return folder / name

    return build


def members(folder: Path, count: int) -> Path:
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for number in range(count):
            archive.writestr(f"{number % 20}/{number}.jpg", b"")
    return folder / "a.zip"


def levels(folder: Path, count: int) -> Path:
    for name in range(20):
        inner = folder / str(name)
        for _ in range(count):
            (inner := inner / "d").mkdir(parents=True)
        (inner / "a.jpg").touch()
    return folder


def unrelated_rows(folder: Path, count: int) -> Path:
    (files(folder, 3, 1) / "0" / "sales.csv").write_text("1,2,3,4,5,6,7,8,9,10,1\n" * count)
    return folder / "0"


def png_of_width(folder: Path, width: int) -> Path:
    Image.new("L", (1, 1)).save(path := folder / "a.png")
    content = bytearray(path.read_bytes())
    content[16:20] = struct.pack(">I", width)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    return path


def zip_of_gigabytes(folder: Path, count: int) -> Path:
    content = bytearray(members(folder, 1).read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, count * 2**30)
    (folder / "a.zip").write_bytes(content)
    return folder / "a.zip"


def of_megabytes(name: str) -> Callable[[Path, int], Path]:
    def build(folder: Path, count: int) -> Path:
        (folder / name).touch()
        os.truncate(folder / name, count * 2**20)
        return folder / name

    return build


CASES = {
    "files in class folders": (files, 10_000, 100_000),
    "members of a zip": (members, 10_000, 100_000),
    "rows of paths": (listed(lambda n: f"{n % 20}/p{n}.jpg,{n % 7}", "", "a.csv"), 10_000, 100_000),
    "rows of ids": (listed(lambda n: f"p{n},{n % 7}", "id,label\n", "a.csv"), 10_000, 100_000),
    "rows of an unrelated CSV": (unrelated_rows, 100_000, 1_000_000),
    "levels of folders": (levels, 6, 60, 200),
    "pixels in a row": (png_of_width, 100_000_000),
    "GiB in a zip": (zip_of_gigabytes, 3),
    "MiB in an image": (of_megabytes("a.png"), 5_000),
    "MiB in a list": (of_megabytes("a.csv"), 5_000),
}


def peak_kilobytes() -> int:
    """Unlike ru_maxrss, this does not start from the parent process's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def measure(path: str) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
    before, start = peak_kilobytes(), time.process_time()
    try:
        items = open_source(path).train
        outcome = f"{len(items):,} images"
        if path.endswith(".png"):
            items[0].open()
    except InputError as error:
        outcome = "refused" if "limit" in str(error) else str(error)
    grown = peak_kilobytes() - before
    print(json.dumps([time.process_time() - start, grown / 1024, outcome]))


def main() -> None:
    for title, (build, *counts) in CASES.items():
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, __file__, str(build(Path(folder), count))]
                seconds, megabytes, outcome = json.loads(subprocess.check_output(command))
            print(f"{count:>11,} {title:<26} {seconds:6.2f} s {megabytes:5.0f} MB  {outcome}")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
