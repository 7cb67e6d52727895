import json

import pytest
from made_up_runs import write_sweep
from small_sweeps import sweep_file

import everlearn
from everlearn import InputError
from everlearn.cli import main
from everlearn.methods import registry

CODE = """
import everlearn

WEIGHT = 1.0


def scaled(loss):
    return WEIGHT * loss


class MyWay(everlearn.SgdLearner):
    def observe(self, batch):
        loss = self.cross_entropy(self.net(batch.images), batch)
        return self.step({"ce": scaled(loss)})
"""


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sweep_file(tmp_path, 'methods = ["finetune"]')
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path / "mine.py"


def run(out=None, method="mine.py:MyWay"):
    return everlearn.run("tiny.toml", method=method, out=out, quiet=True)


def test_a_method_runs_from_a_file_and_a_stored_run_never_loads_one(file):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["run", "tiny.toml", "--method", "mine.py:MyWay", "--out", "out"])
    del registry._methods["my-way"]
    assert everlearn.report("out")[0]["method"] == "my-way"
    with pytest.raises(InputError, match="Unknown method 'my-way'"):
        everlearn.load_learner("out")
    assert everlearn.load_learner("out", "mine.py:MyWay").class_names == list("0123")
    file.write_text("raise SystemExit('loaded')")
    with pytest.raises(InputError, match="Unknown method"):
        everlearn.run("tiny.toml", settings={"method.name": "mine.py:MyWay"})


@pytest.mark.parametrize(
    "edit", [("1.0", "0.5"), ("WEIGHT * loss", "loss / WEIGHT"), ('"ce"', '"other"')]
)
def test_edited_code_does_not_get_the_old_results(file, tmp_path, edit):
    first = run()
    (folder,) = (tmp_path / "runs").iterdir()
    file.write_text(f"# A comment, and code that the method does not use.\nOTHER = 1\n{CODE}")
    assert run(folder) == first
    file.write_text(CODE.replace(*edit))
    with pytest.raises(InputError, match="code has changed"):
        run(folder)
    assert run()["code"] != first["code"]
    assert [row["seeds"] for row in everlearn.report("runs")] == [1, 1]


def test_the_settings_of_a_method_from_a_file_are_listed(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["methods", "mine.py:MyWay", "--json"])
    (described,) = json.loads(capsys.readouterr().out)
    assert described["name"] == "my-way"
    assert described["settings"]["method.updates"]["default"] == 1


def test_a_method_from_a_file_reaches_a_sweeps_workers():
    done = everlearn.sweep("tiny.toml", methods=["mine.py:MyWay"], workers=1, out="out")
    assert [one["status"] for one in done.runs] == ["finished"] * 2
    assert done.runs[1]["results"]["code"] == run()["code"]


@pytest.mark.parametrize(
    ("method", "extra", "message"),
    [
        ("mine.py", "", "Name the class too"),
        ("mine.py:Myway", "", "Did you mean 'MyWay'"),
        ("mine.py:scaled", "", "subclass of Learner"),
        ("absent.py:MyWay", "", "no file absent.py"),
        ("mine.py:MyWay", "1 / 0", "mine.py, line 15: ZeroDivisionError"),
        ("mine.py:MyWay", "def", "SyntaxError.*line 15"),
        ("mine.py:ER", "class ER(MyWay): pass", "'er' is taken"),
    ],
)
def test_a_wrong_file_is_refused(file, method, extra, message):
    file.write_text(CODE + extra)
    with pytest.raises(InputError, match=message):
        run(method=method)


def test_a_config_without_a_base_class_is_refused(file):
    file.write_text(CODE + "\n    class Config:\n        weight: float = 1.0\n")
    with pytest.raises(InputError, match=r"Config\(SgdLearner.Config\)"):
        run()


def test_a_run_does_not_take_over_the_folder_of_a_sweep(tmp_path):
    (tmp_path / "sweep").mkdir()
    write_sweep(tmp_path / "sweep", [])
    with pytest.raises(InputError):
        run(out="sweep")
    assert [path.name for path in (tmp_path / "sweep").iterdir()] == ["sweep.json"]
