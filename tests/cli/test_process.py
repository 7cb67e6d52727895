"""How the command behaves as a process: signals, closed pipes and help."""

import errno
import os
import signal
import subprocess
import sys

import pytest
from pictures import write_files

from everlearn import cli
from everlearn.cli import app

STOPPED = """
import os, pathlib, shutil, signal, sys
from everlearn.cli import app, main
from everlearn.core.files import replacing
from everlearn.core.locks import locked
from everlearn.data.sources import open_source

def work(*arguments, **options):
    source = open_source(shutil.make_archive("a", "gztar", "in"))
    with locked(pathlib.Path("tmp/lock")), replacing(pathlib.Path("tmp/model")):
        os.kill(os.getpid(), signal.SIGTERM)
        signal.pause()

app.app = work
main([])
"""


def test_sigterm_leaves_no_temporary_file(tmp_path):
    write_files(tmp_path, {"in/cat/a.png": 1, "tmp": None})
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    ended = subprocess.run([sys.executable, "-c", STOPPED], cwd=tmp_path, env=environment)
    assert (ended.returncode, [*(tmp_path / "tmp").iterdir()]) == (128 + signal.SIGTERM, [])


def test_on_windows_a_closed_pipe_is_an_invalid_argument(monkeypatch):
    error = OSError(errno.EINVAL, "Invalid argument")
    assert not cli._is_closed_pipe(error)
    monkeypatch.setattr(sys, "platform", "win32")
    assert cli._is_closed_pipe(error)


def test_help_shows_no_python_types(capsys):
    for command in app.app.registered_commands:
        with pytest.raises(SystemExit):
            cli.main([command.name or command.callback.__name__, "--help"])
        assert "list[" not in capsys.readouterr().out
