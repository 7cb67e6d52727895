import errno
import os
import subprocess
import sys

import pytest
from pictures import write_files

from everlearn.classifier import inbox
from everlearn.data.sources import find_images

KILLED = """
import os, sys
from pathlib import Path
from everlearn.classifier.inbox import file_into
from everlearn.data.sources import find_images

steps = int(sys.argv[1])
[item] = find_images("in")

def die(frame, event, argument):
    global steps
    if frame.f_code.co_filename.endswith("inbox.py"):
        if (steps := steps - 1) < 0:
            os._exit(9)
        return die

def refuse(*paths):
    raise OSError(18, "Invalid cross-device link")

for first in range(steps):
    Path("in/a.png").write_bytes(b"photo")
    if not os.fork():
        steps = first
        if sys.argv[2] == "no links":
            os.link = refuse
        sys.settrace(die)
        file_into(Path(f"out/{first}"), item, move=True)
        os._exit(0)
    status = os.wait()[1]
    left = [path.read_bytes() for path in [*Path("in").iterdir(), *Path(f"out/{first}").glob("a*")]]
    assert set(left) == {b"photo"}, (first, left)
    file_into(Path(f"out/{first}"), item, move=True) if Path("in/a.png").exists() else None
    assert [path.name for path in Path(f"out/{first}").glob("a*")] == ["a.png"]
    assert not Path("in/a.png").exists()
    if not status:
        sys.exit(0 if first > 10 else "it was never killed")
sys.exit("it never finished")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("drive", ["links", "no links"])
def test_a_move_that_is_killed_at_any_line_loses_nothing(tmp_path, drive):
    write_files(tmp_path, {"in/a.png": b"photo"})
    subprocess.run([sys.executable, "-c", KILLED, "200", drive], cwd=tmp_path, check=True)


@pytest.mark.parametrize("move", [False, True])
def test_nothing_is_replaced_on_a_drive_without_hard_links(tmp_path, monkeypatch, move):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(inbox, "_ABANDONED_SECONDS", -1)
    files = {"in/a.png": b"new", "out/a.png": b"old", "out/.everlearn-1.partial": b""}
    [item] = find_images(write_files(tmp_path, files) / "in")
    inbox.file_into(tmp_path / "out", item, move)
    found = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert found == {"a.png": b"old", "a (2).png": b"new"}
    assert (tmp_path / "in/a.png").exists() != move


def test_a_photo_is_not_moved_onto_a_link_to_itself(tmp_path):
    [item] = find_images(write_files(tmp_path, {"in/a.png": b"photo", "out": None}) / "in")
    (tmp_path / "out/a.png").symlink_to(tmp_path / "in/a.png")
    assert inbox.file_into(tmp_path / "out", item, move=True).read_bytes() == b"photo"
