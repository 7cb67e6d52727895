import pytest

import everlearn
from everlearn import InputError
from everlearn.cli.options import parse_assignments
from everlearn.experiments.settings_file import load_settings
from everlearn.experiments.spec import Spec
from everlearn.experiments.unused import unsuited_settings, unused_settings

ROUTED = {"method.name": "instaparam-guided"}


def test_later_wins_defaults_preset_file_command_line(tmp_path):
    file = tmp_path / "mine.toml"
    text = (
        'extends = "laptop"\r\n[model]\r\nwidth = 12\r\nnorm = "gn"\r\n[for.joint]\r\nmethod.lr = 1'
    )
    file.write_text(text, encoding="utf-8-sig")  # as Notepad saves it
    spec = load_settings(file).spec({"model.norm": "ln"})
    assert (spec.method.lr, spec.data.classes, spec.model.width, spec.model.norm) == (
        0.03,
        25,
        12,
        "ln",
    )
    assert load_settings(file).spec({"method.name": "joint"}).method.lr == 1


def test_the_papers_encoder_is_for_mufan_alone():
    file = load_settings("split-cifar100")
    assert file.spec({}).model.encoder == "tf_efficientnet_lite0"
    assert file.spec({"method.name": "er-ring"}).model.encoder is None


def test_a_written_spec_resolves_to_itself(tmp_path):
    settings = {"data.source": "ひ", "model.encoder": None, "scenario.class_order": ["b", "a"]}
    spec = Spec.resolve(settings)
    (tmp_path / "spec.toml").write_text(spec.to_toml(), encoding="utf-8")
    assert load_settings(tmp_path / "spec.toml").spec({}) == spec


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.widht": 3}, "Did you mean 'model.width'"),
        ({"lr": 1}, "Did you mean 'method.lr'"),
        ({"method.name": "er", "method.memory": 1}, "method.memory_size"),
        ({"method.name": "er", "method.learning_rate": 1}, "Choose from: .*method.lr,"),
        ({"method.name": "er-ring", "method.memory_size": 1}, "method.memory_per_task"),
        ({"method.name": "mufn"}, "Did you mean 'mufan'"),
        ({"method.lr": -1}, r"method.lr=-1: input should be greater than 0"),
        ({"method.lr": float("nan")}, "method.lr=nan"),
        ({"model.width": "wide"}, "model.width='wide'"),
        ({"model.train_encoder": "stats"}, "boolean.* It can also be 'statistics'"),
        ({"scenario.name": "online"}, "'task-free', 'blurry'"),
        ({"method.name": "er-ring", "scenario.name": "task-free"}, "cannot run in the task-free"),
        ({"run.precision": "bfloat16", "run.device": "cpu"}, "needs a CUDA device"),
        ({"run.device": "tpu"}, "no device 'tpu'"),
        ({"data.source": "other"}, "data.source is given twice"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_before_any_data_is_read(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        everlearn.run(data=tmp_path / "absent", settings=settings, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[model\n", "not valid TOML.*line 1"),
        (b"\xff\xfe[\x00", "not UTF-8"),
        (b"format_version = 99", "format version 99"),
        (b'extends = "laptp"', "Did you mean 'laptop'"),
        (b"[for.mufn]\nmethod.lr = 1", "Did you mean 'mufan'"),
        (b"for = 1", "must be a table"),
        (b"#" * 2_000_000, "larger than 1 MB"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "nested too deeply"),
        (b"a." * 400_000 + b"a = 1", "nested too deeply"),
        (b"[" + b"a." * 900 + b"a]\n" + b"a." * 900 + b"a = 1", "nested too deeply"),
        (b"model.width = " + b"9" * 5000, "not valid TOML"),
    ],
    ids=range(11),
)
def test_bad_files_are_refused(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "bad.toml")


def test_a_path_names_the_same_run_however_it_is_spelt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spellings = ["photos", "photos/", "./photos", tmp_path / "photos", "other"]
    specs = [Spec.resolve({"data.source": source}) for source in spellings]
    assert [spec.digest() == specs[0].digest() for spec in specs] == [True] * 4 + [False]
    assert [bool(spec.differences(specs[0])) for spec in specs] == [False] * 4 + [True]
    assert Spec.resolve({"data.source": "photos", "method.lr": 1}).digest() != specs[0].digest()


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ({}, []),
        ({"model.pyramid": "standard"}, []),
        ({"model.pyramid": "standard", "model.norm": "GN", "model.ccm": False}, ["norm", "ccm"]),
        ({"model.stem": "3x3", "scenario.blur": 0.5}, ["blur", "stem"]),
        ({"method.name": "er-ring", "method.relation_metric": "l2"}, ["relation_metric"]),
        ({"method.memory_size": 5, "method.memory_per_task": 5}, ["memory_size"]),
        ({"method.memory_per_task": 5, "scenario.name": "task-free"}, ["memory_per_task"]),
        ({"run.evaluate_every": 101}, ["evaluate_every"]),
        ({"model.ccm": False, "model.ccm_keeps_channels": True}, ["ccm_keeps_channels"]),
        (ROUTED | {"method.routing": "random", "method.controller_lr": 0.5}, ["controller_lr"]),
        (ROUTED | {"method.routing": "random", "method.random_share": 0.3}, []),
        (ROUTED | {"method.random_share": 0.3, "method.score_offset": 2}, ["random_share"]),
        (ROUTED | {"method.score_spread": 0, "method.score_offset": 2}, ["score_offset"]),
    ],
    ids=str,
)
def test_a_setting_without_effect_is_pointed_out(settings, unused):
    warnings = unused_settings(Spec.resolve({"data.source": "x"} | settings), train_images=100)
    assert [warning.split()[0].partition(".")[2] for warning in warnings] == unused


@pytest.mark.parametrize(
    ("settings", "classes", "named"),
    [
        ({}, "0123456789", ["data.flip"]),
        ({"data.flip": False}, "0123456789", []),
        ({"method.name": "finetune"}, "0123456789", []),
        ({"scenario.name": "task-free"}, "abcdefghij", ["method.classes_per_task"]),
        ({"scenario.name": "task-free"}, "abcdefghijk", []),
        ({"scenario.name": "task-free", "method.relation_weight": 0}, "abcdefghij", []),
        (ROUTED | {"scenario.batch_size": 1}, "ab", ["scenario.batch_size"]),
        (ROUTED | {"scenario.batch_size": 1, "method.information_weight": 0}, "ab", []),
    ],
)
def test_a_default_that_does_not_suit_the_classes_is_pointed_out(settings, classes, named):
    warnings = unsuited_settings(Spec.resolve({"data.source": "x"} | settings), list(classes))
    assert len(warnings) == len(named)
    assert all(key in warning for key, warning in zip(named, warnings, strict=True))


def test_a_task_free_stream_refuses_pretraining():
    settings = {"data.source": "x", "scenario.name": "task-free", "scenario.pretrain_epochs": 1}
    with pytest.raises(InputError, match="pretrain_epochs needs a boundary"):
        Spec.resolve(settings)


def test_digits_are_not_mirrored_unless_asked():
    given = [
        {"data.source": "SVHN"},
        {"data.source": "svhn", "data.flip": True},
        {"data.source": "x"},
    ]
    assert [Spec.resolve(settings).data.flip for settings in given] == [False, True, True]


def test_values_as_people_type_them():
    typed = ["a=1e-3", "b = true", "c=bn+in", "d=[1, 2]", "e=[cat,dog]", "f=2024-01-01", "g=x=y"]
    values = [1e-3, True, "bn+in", [1, 2], ["cat", "dog"], "2024-01-01", "x=y"]
    assert list(parse_assignments(typed).values()) == values
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_assignments(["model.width"])
