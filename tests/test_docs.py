"""The docs name what exists, and their examples run."""

import importlib.metadata
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from everlearn.cli.options import parse_assignments
from everlearn.data.config import DataConfig
from everlearn.experiments.own_methods import method_name
from everlearn.experiments.settings_file import load_settings
from everlearn.experiments.spec import BudgetConfig, RunConfig
from everlearn.methods import registry
from everlearn.nn.config import ModelConfig
from everlearn.streams.config import ScenarioConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "benchmarks/README.md")]
PAGES += sorted(ROOT.glob("docs/**/*.md"))


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


def test_links_lead_somewhere_and_every_page_is_linked():
    linked = {
        (page.parent / link).resolve()
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", read(page))
    }
    assert [path for path in linked if not path.exists()] == []
    assert set(PAGES[1:]) - linked == set()


def test_links_to_headings_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    missing = [
        f"{page.name}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", read(page))
        if anchor not in anchors(page.parent / file if file else page)
    ]
    assert missing == []


def test_the_catalogue_is_that_of_the_code():
    catalogue = runpy.run_path(str(ROOT / "docs/catalogue.py"))["catalogue"]()
    assert read("docs/methods.md").endswith(catalogue), "run python docs/catalogue.py"


def test_every_other_setting_is_documented():
    kinds = {"data": DataConfig, "scenario": ScenarioConfig, "model": ModelConfig, "run": RunConfig}
    kinds["budget"] = BudgetConfig
    keys = [f"{section}.{key}" for section, kind in kinds.items() for key in kind.model_fields]
    assert [key for key in keys if f"`{key}`" not in read("docs/settings.md")] == []


def test_every_run_command_resolves(monkeypatch):
    monkeypatch.chdir(ROOT)
    flags = {"--method": "method.name", "--data": "data.source", "--scenario": "scenario.name"}
    flags |= {"--tasks": "scenario.tasks", "--seed": "run.seed", "--device": "run.device"}
    text = "\n".join(map(read, PAGES)).replace("\\\n", " ")
    commands = re.findall(r"^everlearn run (.*)", text, re.MULTILINE)
    assert len(commands) > 10
    for words in (shlex.split(command, comments=True) for command in commands):
        preset = None if words[0].startswith("--") else words.pop(0)
        pairs = [pair for pair in zip(words[::2], words[1::2], strict=True) if pair[0] != "--out"]
        typed = [value if flag == "--set" else f"{flags[flag]}={value}" for flag, value in pairs]
        settings = parse_assignments(typed)
        if "method.name" in settings:
            settings["method.name"] = method_name(settings["method.name"])
        load_settings(preset).spec(settings)


@pytest.mark.parametrize(
    "page", ["docs/running.md", "docs/scenarios.md", "docs/adding-a-method.md"]
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = blocks(page, "python")[-1]
    names = {}
    exec(example, names)
    assert names["learner"].layout.classes > 0


@pytest.mark.parametrize(
    ("page", "block"),
    [
        ("docs/norms.md", 0),
        ("docs/engine.md", 0),
        ("docs/encoders.md", 0),
        ("docs/backbones.md", 0),
        ("docs/adding-a-method.md", 0),
    ],
)
def test_examples_that_assert_their_own_results(page, block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = blocks(page, "python")[block]
    assert "assert" in example
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        exec(example, {"__name__": "__main__"})


def test_the_settings_file_example_resolves(tmp_path):
    (tmp_path / "mine.toml").write_text(blocks("docs/settings.md", "toml")[0])
    assert load_settings(tmp_path / "mine.toml").spec({}).method.relation_pairs == 1


def test_the_example_method_keeps_the_contract_and_learns(tmp_path):
    script = ROOT / "examples/balanced_replay.py"
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.removeprefix("ACC")) > 50  # the last task alone would give 20


def test_a_method_is_found_by_its_entry_point(monkeypatch):
    entry = importlib.metadata.EntryPoint("outside", "broken_methods:Linear", "everlearn.methods")
    monkeypatch.setattr(
        registry, "entry_points", lambda group: importlib.metadata.EntryPoints([entry])
    )
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))
    assert "outside" in registry.method_names()
    assert type(registry.build_learner("outside")).__name__ == "Linear"
