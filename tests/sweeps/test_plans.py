import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_sweeps import sweep_file

from everlearn import InputError
from everlearn.sweeps.plan import _stems, plan_sweep


@pytest.fixture
def plan(tmp_path):
    return lambda table, **settings: plan_sweep(sweep_file(tmp_path, table), settings)


def folders(plan):
    return [run.folder for run in plan.first_runs]


def test_rows_times_grid_times_seeds_with_the_first_seed_first(plan):
    made = plan(
        """
        methods = ["er"]
        seeds = [3, 7]
        grid.method.lr = [0.1, 0.2]
        rows."ER, wide" = { method.name = "er", model.width = 4, method.lr = 9.0 }
        """
    )
    stems = ["er-lr=0.1", "er-lr=0.2", "ER-wide-lr=0.1", "ER-wide-lr=0.2"]
    assert folders(made) == [f"{stem}-seed{seed}" for seed in (3, 7) for stem in stems]
    last = made.first_runs[-1]
    assert last.label == "ER, wide lr=0.2"
    assert (last.spec.model.width, last.spec.method.lr, last.spec.run.seed) == (4, 0.2, 7)


def test_methods_and_seeds_may_be_written_as_a_grid(plan):
    made = plan('[sweep.grid]\n"method.name" = ["er", "der"]\nrun.seed = [1, 2]')
    assert folders(made) == ["er-seed1", "der-seed1", "er-seed2", "der-seed2"]


def test_without_a_sweep_there_is_the_one_run(plan):
    assert folders(plan("", **{"method.name": "er", "run.seed": 4})) == ["er-seed4"]


def test_a_shared_setting_skips_the_rows_that_have_no_use_for_it(plan):
    table = 'methods = ["finetune", "er", "mufan"]\ngrid.method.replay_size = [5, 6]'
    runs = plan(table, **{"model.encoder_weights": "w.safetensors"}).first_runs
    assert [(run.label, run.spec.model.encoder_weights) for run in runs] == [
        ("finetune", None),
        ("er replay_size=5", None),
        ("er replay_size=6", None),
        ("mufan replay_size=5", "w.safetensors"),
        ("mufan replay_size=6", "w.safetensors"),
    ]


def test_the_command_line_fixes_what_the_sweep_varies(plan):
    table = 'methods = ["er", "der"]\nseeds = 3\ngrid.method.lr = [0.1, 0.2]'
    made = plan(table, **{"method.name": "der", "run.seed": 5, "method.lr": 0.5})
    assert folders(made) == ["der-seed5"] and made.first_runs[0].spec.method.lr == 0.5
    changes = {"sweep.only": "er", "sweep.seeds": 1, "sweep.grid.method.lr": [0.3]}
    assert folders(plan(table, **changes)) == ["er-lr=0.3-seed0"]
    runs = plan('methods = ["er", "der"]', **{"for.der.method.lr": 0.5}).first_runs
    assert [run.spec.method.lr for run in runs] == [0.03, 0.5]


def test_naming_a_method_keeps_the_settings_that_only_other_rows_use_away(plan):
    table = 'methods = ["finetune", "er"]\ngrid.method.replay_size = [5, 6]'
    assert folders(plan(table, **{"method.name": "finetune"})) == ["finetune-seed0"]


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ('methods = ["er"]\nrows.a.model.norm = "spn"', "'a' names no method, so it runs mufan"),
        ("rows.a.method.lr = 9\ngrid.method.lr = [1, 2]", "grid replaces the method.lr of the row"),
        ("rows.a.method.lr = 9\nchoose.method.lr = [1, 2]", "choose replaces the method.lr of"),
        ("choose.scenario.tasks = [1, 2]", "the easiest will win"),
    ],
)
def test_likely_mistakes_are_warned_of_once(plan, table, warning):
    (said,) = plan(table).warnings
    assert warning in said


def test_other_settings_get_another_default_folder(plan):
    def folder(**settings):
        return plan('methods = ["er"]', **settings).default_folder.as_posix()

    assert folder() == folder(**{"run.threads": 2, "sweep.seeds": 2}) == "runs/tiny"
    assert len({folder(), folder(**{"model.width": 4}), folder(**{"model.width": 6})}) == 3


def test_a_file_that_extends_a_table_lists_its_departures(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('extends = "mufan-table1-cifar100"\nmodel.width = 20\nrun.threads = 2\n')
    made = plan_sweep(file, {"method.relation_pairs": 1, "sweep.only": "MuFAN,GEM"})
    gem, mufan = (run.entry() for run in made.first_runs[:2])
    assert made.source == "MuFAN, Table 1, Split CIFAR-100"
    order = "The paper keeps one class order for all seeds; label order is assumed."
    assert gem["departures"] == [
        "model.width=20 (paper's preset: 64)",
        order,
        "The stem is taken to be ER-Ring's, which the paper's parameter count shows.",
    ]
    assert mufan == {
        "folder": "MuFAN-seed0",
        "label": "MuFAN",
        "stage": "test",
        "published": {"acc": [75.86, 0.35], "fm": [4.24, 0.26], "la": [78.58, 0.41]},
        "departures": [
            "model.width=20 (paper's preset: 64)",
            "method.relation_pairs=1 (paper's preset: none)",
            order,
            "The encoder's batch norms are frozen; the authors' code lets them adapt.",
        ],
    }


def test_a_file_may_hold_published_figures_of_its_own(plan):
    (run,) = plan('methods = ["er"]\npublished.er.acc = 50', **{"method.lr": 0.5}).first_runs
    assert run.published == {"acc": [50, None]}
    assert run.departures == ["method.lr=0.5 (paper's preset: 0.03)"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('method = ["er"]', "sweep.methods"),
        ("method.lr = [0.1]", "sweep.grid"),
        ("seed = 3", "Did you mean 'sweep.seeds'"),
        ("seeds = 0", "a count from 1"),
        ("seeds = 1000000000000", "a count from 1"),
        ("seeds = [-1]", "sweep.seeds"),
        ("seeds = []", "empty"),
        ("seeds = 2\ngrid.run.seed = [1]", "not both"),
        ('methods = ["dep"]', "Did you mean 'derpp'"),
        ('methods = ["DER++"]', "Did you mean 'derpp'"),
        ("[grid]\nmethod.lr = [1, 2]", "Did you mean 'sweep.grid.method.lr'"),
        ("rows.a.method.lr = [1, 2]", "give one value. A sweep tries several"),
        ('grid.method.lr = "0.1,0.2"', "list needs brackets"),
        ('choose.model.width = "4,8"', "list needs brackets"),
        ('methods = ["er", "der"]\ngrid.method.lrr = [1]', "Did you mean 'method.lr'"),
        ('methods = ["er"]\ngrid.method.lr = [0.1, -1]', "In the row 'er lr=-1'"),
        ('methods = ["er"]\ngrid.method.lr = []', "no value for method.lr"),
        ("grid = 3", "sweep.grid"),
        ('rows = ["er"]', "sweep.rows"),
        ('rows.a = { method.name = "er" }\nrows.b = { method.name = "er" }', "the same settings"),
        ('methods = ["er"]\nrows.a = { method.name = "finetune", method.replay_size = 1 }', "'a'"),
        ("rows.a = { run.seed = 1 }", "sweep.seeds"),
        ('methods = ["er"]\nonly = ["err"]', "Did you mean 'er'"),
        ('methods = ["er"]\npublished.err.acc = 1', "Did you mean 'er'"),
        ('paper = "mufan-table1"', "Unknown preset"),
        ("grid.method.lr = [1]\nchoose.method.lr = [2]", "in both"),
        ("choose.run.seed = [1, 2]", "luckiest"),
        ('methods = ["er", "der"]\nseeds = 6000', "at most 10,000"),
        ("\n".join(f"grid.method.k{k} = [1, 2]" for k in range(60)), "at most 10,000"),
    ],
)
def test_mistakes_are_named(plan, table, message):
    with pytest.raises(InputError, match=message):
        plan(table)


def test_a_file_or_folder_in_place_of_a_preset_is_explained(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "other.toml"')
    with pytest.raises(InputError, match="only a preset can be extended"):
        plan_sweep(tmp_path / "mine.toml", {})
    for name, hint in (("spec.toml", "resume that run"), ("sweep.json", "resume that sweep")):
        (tmp_path / name).touch()
        with pytest.raises(InputError, match=hint):
            plan_sweep(tmp_path, {})


NAMES = st.sampled_from(["a b", "a/b", "A B", "..", "", "ひまわり" * 30]) | st.text(
    "aAßé./\\:- \n\0"
)


@given(st.lists(NAMES, unique=True, max_size=8))
def test_every_label_gets_a_plain_folder_of_its_own(labels):
    stems = _stems(labels)
    assert len({stem.casefold() for stem in stems}) == len(labels)
    for stem in stems:
        assert 0 < len(stem.encode()) < 200 and stem[0] not in ".-" and not set(stem) & set("/\\:")


@pytest.mark.parametrize(("seeds", "wanted"), [("2", [0, 1]), ('"2"', [0, 1]), ("[2]", [2])])
def test_a_count_of_seeds_is_a_count_in_quotes_too(tmp_path, seeds, wanted):
    plan = plan_sweep(sweep_file(tmp_path, f"seeds = {seeds}"), {})
    assert [run.spec.run.seed for run in plan.first_runs] == wanted
