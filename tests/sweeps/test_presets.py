import re
from pathlib import Path

import pytest

from everlearn.experiments.settings_file import load_settings, preset_names
from everlearn.experiments.unused import unused_settings
from everlearn.methods.papers import method_departures
from everlearn.methods.registry import get_method, method_names
from everlearn.sweeps.plan import plan_sweep

TABLES = [name for name in preset_names() if name.startswith(("mufan-", "instaparam-"))]


def rows(preset, settings=None):
    plan = plan_sweep(preset, {"run.seed": 0, **(settings or {})})
    return {run.label: run for run in plan.first_runs}


@pytest.mark.parametrize("name", preset_names())
def test_every_run_and_every_methods_own_settings_resolve(name):
    plan = plan_sweep(name, {})
    assert plan.first_runs and not plan.warnings
    for method, settings in load_settings(name).layers:
        keys = {key.removeprefix("method.") for key in settings if key.startswith("method.")}
        assert method is None or keys <= set(get_method(method).Config.model_fields)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_has_a_figure_for_each_row_and_the_papers_settings(name):
    assert load_settings(name).sweep["paper"] == name
    for run in rows(name).values():
        assert run.published
        assert not [line for line in run.departures if "(paper's preset:" in line]


def test_no_results_table_is_missing():
    found = {"-".join(name.split("-")[:2]) for name in TABLES}
    # Table 12 describes the data, and Table 18 holds Table 6's standard deviations.
    mufan = {f"mufan-table{number}" for number in range(1, 21) if number not in (12, 18)}
    assert found == {*mufan, "mufan-figure1", *(f"instaparam-table{n}" for n in (1, 2, 3))}


def test_tables_that_share_a_run_agree_on_its_accuracy():
    figures = {}
    for run in (run for name in TABLES for run in rows(name).values()):
        if "acc" in run.published:
            figures.setdefault(run.spec.digest(), []).append(run.published["acc"][0])
    shared = [values for values in figures.values() if len(values) > 1]
    assert len(shared) >= 10
    assert all(max(values) - min(values) <= 0.051 for values in shared)  # some print one decimal


def test_the_appendix_settings_reach_the_methods():
    core50, svhn = rows("mufan-table1-core50"), rows("mufan-table1-svhn")
    assert core50["DualNet w/ MF"].spec.method.slow_lr == 1e-4
    assert (core50["CTN"].spec.method.embedding_size, svhn["GEM"].spec.method.updates) == (16, 2)
    assert svhn["MIR"].spec.method.memory_per_task == 50
    assert rows("mufan-table13-svhn")["MER"].spec.method.memory_size == 5 * 50
    assert rows("mufan-table1-mini-imagenet")["MuFAN"].spec.model.encoder == "ssdlite"


def test_laptop_compares_31_methods_on_three_seeds():
    runs = plan_sweep("laptop", {}).first_runs
    own = sorted({run.label for run in runs} & set(method_names()))
    assert len(own) == 31
    assert sorted((run.label, run.spec.run.seed) for run in runs) == [
        (name, seed) for name in own for seed in range(3)
    ]


def test_a_laptop_row_stands_beside_the_papers_row():
    ablation = rows("laptop-ablation")
    assert ablation["SPN"].published["acc"] == [65.62, 0.58]
    assert "model.width=20 (paper's preset: 64)" in ablation["SPN"].departures
    assert ablation["MuFAN one pair"].published is None
    assert "method.relation_pairs=1 (paper's preset: none)" in ablation["MuFAN one pair"].departures
    for name, paper in (("ablation", "table9-mini-imagenet"), ("task-free", "table2-cifar100")):
        for label, run in rows(f"laptop-{name}").items():
            keys = {line.partition("=")[0] for line in run.departures}
            assert not keys & {"model.norm", "method.augment", "method.relation_weight"}
            assert label in rows(f"mufan-{paper}") or label == "MuFAN one pair"


@pytest.mark.parametrize(
    ("preset", "row", "words", "remedy"),
    [
        ("mufan-table1-cifar100", "MuFAN", "batch norms", {"model.train_encoder": "statistics"}),
        ("mufan-table1-cifar100", "DualNet", "look-ahead is 0.3", {"method.lookahead": 0.5}),
        ("mufan-table1-core50", "MIR", "stem is taken", {"model.stem": "3x3-pool"}),
        ("mufan-table1-mini-imagenet", "GEM", "split_lists", {"data.split_lists": "lists"}),
        ("mufan-table2-cifar100", "DER++", "trade-off", {"method.distill_weight": 1}),
        ("instaparam-table3-cifar10", "InstAParam", "exchanged", {"method.drop_foreign": True}),
    ],
)
def test_a_presets_own_departure_is_listed_until_it_is_undone(preset, row, words, remedy):
    assert words in " ".join(rows(preset)[row].departures)
    assert words not in " ".join(rows(preset, remedy | {"sweep.only": row})[row].departures)


def test_a_departure_is_listed_only_where_it_applies():
    copied = rows("mufan-table1-core50", {"data.source": "my/core50"})
    assert [row for row, run in copied.items() if "no settings" in str(run.departures)] == ["GEM"]
    assert "model.stem=3x3-pool (paper's preset: 3x3)" in rows("laptop-cifar10")["EWC"].departures
    assert rows("laptop")["mufan"].departures == []  # it follows no table


def test_the_manual_lists_every_preset():
    text = (Path(__file__).parents[2] / "docs" / "presets.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`([\w-]+)`", text))
    for stem, sets in re.findall(r"^\| `([\w-]+)-SET` \|([^|]+)\|", text, re.MULTILINE):
        listed |= {f"{stem}-{name.strip()}" for name in sets.split(",")}
    assert set(preset_names()) <= listed


@pytest.mark.parametrize(
    "preset", ["split-svhn", "split-cifar100", "split-mini-imagenet", "core50"]
)
def test_every_method_may_store_fifty_images_a_task(preset):
    for name in method_names():
        spec = load_settings(preset).spec({"method.name": name})
        method = spec.method.model_dump()
        if method.get("memory_per_task"):
            assert method["memory_per_task"] == 50, name
        elif "memory_size" in method:
            assert method["memory_size"] == 50 * spec.scenario.tasks, name


def test_the_leaderboards_hold_every_class_incremental_method_on_equal_terms():
    plans = [plan_sweep(name, {}) for name in ("leaderboard", "leaderboard-pretrained")]
    specs = [run.spec for plan in plans for run in plan.first_runs]
    able = {name for name in method_names() if "class-incremental" in get_method(name).scenarios}
    assert {spec.learner.name for spec in specs} == able
    assert len({(spec.scenario, spec.budget) for spec in specs}) == 1
    for candidates in (one for plan in plans for one in plan.searches.values()):
        tried = [candidate.runs[0].spec for candidate in candidates]
        default = type(tried[0].method)()
        assert len(tried) == 3
        assert getattr(default, "lr", None) in [getattr(spec.method, "lr", None) for spec in tried]


def test_on_all_of_cifar10_only_the_papers_methods_have_its_figures():
    runs = rows("full-cifar10").values()
    figures = {run.label: run.published["acc"][0] for run in runs if run.published}
    assert figures == {
        "InstAParam": 83.8,
        "InstAParam-single": 82.9,
        "Independent": 81.5,
        "EWC": 73,
    }


@pytest.mark.parametrize("name", [name for name in TABLES if name.startswith("instaparam-")])
def test_instaparams_tables_give_every_resnet_one_stem(name):
    assert {run.spec.model.stem for row, run in rows(name).items() if row != "HAT"} == {"3x3"}


def test_the_rates_of_instaparams_authors_are_no_departure():
    theirs = {"method.lr": 0.001, "method.updates": 10, "sweep.only": "InstAParam"}
    run = rows("instaparam-table1-cifar10", theirs)["InstAParam"]
    listed = run.departures + method_departures(run.spec.identity())
    assert not [line for line in listed if "=" in line]


@pytest.mark.parametrize("name", [name for name in TABLES if name.startswith("mufan-")])
def test_mufans_tables_keep_one_class_order_and_set_nothing_in_vain(name):
    for run in rows(name).values():
        assert run.spec.scenario.class_order == "natural"
        assert not [line for line in unused_settings(run.spec, 10**6) if "stem" in line]


def test_the_class_incremental_preset_has_the_surveys_protocol():
    runs = rows("class-incremental-cifar100")
    assert list(runs) == ["er", "er-ace", "derpp", "scr", "mose"]
    assert {run.spec.method_within_budget(20).memory_size for run in runs.values()} == {2000}
    er = runs["er"].spec
    assert (er.scenario.tasks, er.model.width, er.model.stem) == (20, 20, "3x3")
    assert (er.method.lr, er.method.updates, er.method.one_batch) == (0.06, 3, True)
    assert er.method.balanced
