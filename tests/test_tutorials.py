"""The README and the tutorials run as written, and print what they show."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from cli.test_commands import everlearn  # noqa: F401 (a fixture)
from test_docs import ROOT, blocks


def outline(line):
    """A line without its figures, which depend on the processor, or the layout that they cause."""
    return re.sub(r"[-+]?\d[\d.]*|─+|\s", "", line)


@pytest.fixture
def follow(everlearn, monkeypatch):  # noqa: F811
    shutil.copytree(ROOT / "examples", "examples")

    def follow(page):
        steps = "".join(blocks(page, "console")).split("$ ")[1:]
        assert len(steps) >= 3
        for command, *shown in map(str.splitlines, steps):
            program, *arguments = shlex.split(command, comments=True)
            if program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
                continue
            status, out, err = everlearn(*arguments)
            assert status == 0, err
            printed = {outline(line) for line in (out + err).splitlines()}
            assert [line for line in shown if outline(line) not in {"...", *printed}] == []

    return follow


@pytest.mark.parametrize("page", ["README.md", "docs/tutorials/classifier.md"])
def test_teaching_a_classifier(page, follow):
    follow(page)
    (example,) = blocks(page, "python")
    exec(example, {})


def test_finding_defects(follow):
    follow("docs/tutorials/inspection.md")
    assert Path("why.png").exists()


def test_comparing_methods(follow):
    page = "docs/tutorials/research.md"
    Path("digits.toml").write_text(*blocks(page, "toml"))
    Path("mine.py").write_text(*blocks(page, "python"))
    follow(page)
    assert "heavy-replay" in Path("digits.html").read_text(encoding="utf-8")
