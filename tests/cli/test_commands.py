import json
import subprocess
import sys

import pytest

from everlearn.cli import main


@pytest.fixture
def everlearn(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(arguments))
        return exit.value.code, *capsys.readouterr()

    return call


def test_help_imports_nothing_heavy():
    script = """
import sys, everlearn.cli
try:
    everlearn.cli.main(["--help"])
finally:
    print(sorted({"torch", "numpy", "pydantic", "PIL"} & {*sys.modules}))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "Usage: everlearn" in printed
    assert printed.endswith("[]\n")


def test_no_import_touches_the_network_or_writes(tmp_path):
    script = """
import importlib, os, pkgutil, sys, everlearn
def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event in ("socket.connect", "socket.getaddrinfo") or writes and arguments[0] != os.devnull:
        print(event, arguments)
sys.addaudithook(watch)
for module in pkgutil.walk_packages(everlearn.__path__, "everlearn."):
    importlib.import_module(module.name)
print(len([getattr(everlearn, name) for name in everlearn.__all__]) > 10)
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr


def test_a_run_prints_its_table_and_picks_a_folder(everlearn, tmp_path):
    tiny = ["--set", "model.width=2", "--set", "data.train_per_class=5"]
    status, out, err = everlearn("run", "--method", "finetune", "--data", "digits", *tiny)
    (results,) = tmp_path.glob("runs/finetune-digits-*/results.json")
    assert status == 0
    assert f"{json.loads(results.read_text())['metrics']['acc']:.2f}" in out
    assert "after task 5/5" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "--data SOURCE"),
        (["run", "split-cifar1000"], "Did you mean 'split-cifar100'"),
        (["run", "."], "use --data"),
        (["run", "--data", "~nobody-at-all/photos"], "~nobody-at-all"),
        (["run", "absent.toml"], "Cannot read absent.toml"),
        (["run", "--data", "./absent"], "absent"),
        (["run", "--data", "digits", "--tasks", "many"], "--tasks"),
        (["run", "demo", "--set", "model.encoder_weights=absent"], "encoder's weights at absent"),
        (["methods", "\x1b[2J"], "Unknown method"),
        (["presets", "dem"], "Did you mean 'demo'"),
    ],
    ids=str,
)
def test_mistakes_exit_with_2_and_a_short_message(everlearn, arguments, message):
    status, out, err = everlearn(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert "\x1b" not in err
    assert len(err.splitlines()) <= 4


def test_listings(everlearn):
    methods = {method["name"]: method for method in json.loads(everlearn("methods", "--json")[1])}
    assert len(methods) >= 24
    assert methods["mufan"]["settings"]["method.lr"]["default"] == 0.03
    for method in methods.values():
        assert method["description"]
        assert all(setting["description"] for setting in method["settings"].values())
    assert "split-cifar100" in [
        one["name"] for one in json.loads(everlearn("presets", "--json")[1])
    ]
    assert "tasks = 20" in everlearn("presets", "split-cifar100")[1]
    assert "method.relation_pairs" in everlearn("methods", "mufan")[1]
    assert "er-ring" in everlearn("methods")[1]
