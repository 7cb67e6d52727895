import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from everlearn.core import files
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.files import replacing, write_text
from everlearn.core.locks import locked


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_keeps_its_mode_and_is_never_more_open(tmp_path):
    (tmp_path / "plain").touch()
    write_text(path := tmp_path / "model", "old")
    assert mode(path) == mode(tmp_path / "plain")
    path.chmod(0o640)
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert mode(scratch) == 0o600
    assert (mode(path), path.read_text()) == (0o640, "new")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_keeps_the_owner(tmp_path):
    write_text(path := tmp_path / "model", "old")
    os.chown(path, 1234, 5678)
    write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_read_only_files_and_circular_links_are_refused(tmp_path):
    write_text(path := tmp_path / "model", "old")
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_text(path, "new")
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("old", [path])
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="leads back to itself"):
        write_text(tmp_path / "loop", "new")


def test_the_file_and_then_its_folder_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    write_text(tmp_path / "model", "new")
    assert synced == [(tmp_path / "model").stat().st_ino, tmp_path.stat().st_ino]


def test_on_windows_a_file_in_use_is_waited_for(tmp_path, monkeypatch):
    refusals, replace = [2], Path.replace

    def busy(scratch, target):
        refusals[0] -= 1
        if refusals[0] >= 0:
            raise PermissionError(13, "Access is denied")
        return replace(scratch, target)

    monkeypatch.setattr(files, "_WINDOWS", True)
    monkeypatch.setattr(files, "_RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", busy)
    write_text(path := tmp_path / "model", "first")
    refusals[0] = 99
    with pytest.raises(EverlearnError, match="Access is denied"):
        write_text(path, "second")
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("first", [path])


def test_a_lock_excludes_others_although_its_file_comes_and_goes(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add(_):
        with locked(tmp_path / "lock"):
            with locked(tmp_path / "lock"):
                seen = int(count.read_text())
            threading.Event().wait(0.001)
            count.write_text(str(seen + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(120)))
    with pytest.raises(KeyError), locked(tmp_path / "lock"):
        raise KeyError
    assert (count.read_text(), [*tmp_path.iterdir()]) == ("120", [count])


def test_a_lock_file_that_is_kept_is_open_to_other_users(tmp_path):
    with locked(tmp_path / "lock", keep=True):
        pass
    assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o666
