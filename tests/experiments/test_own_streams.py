import itertools
from types import SimpleNamespace

import pytest
import torch
from colour_runs import COLOURS, Means, pairs, run, write_folders

import everlearn
from everlearn import InputError, Stream


def test_a_stream_gets_the_checkpoints_metrics_and_reports_of_any_run(tmp_path):
    groups = [["red", "yellow", "lime"], ["blue"], ["cyan"]]
    test = [pairs(groups[0], 2), pairs(["blue"], 2), [(pairs(["red"])[0][0], "cyan")]]
    stream = Stream.from_datasets([pairs(names) for names in groups], test, name="paints")

    def stop(event):
        if event.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(stream, tmp_path, callback=stop)
    events = []
    results = run(stream, tmp_path, callback=events.append)
    assert [(event.kind, event.step) for event in events] == [
        ("evaluation", 3),
        ("step", 4),
        ("evaluation", 4),
    ]
    assert events[-1].accuracy == results["accuracy_matrix"][-1] == [100, 100, 0]
    assert results["tasks"] == [["lime", "red", "yellow"], ["blue"], ["cyan"]]
    assert results["class_accuracy"] == dict.fromkeys(results["classes"], 100) | {"cyan": 0}
    scores = [results["metrics"][key] for key in ("acc", "overall_acc", "avg_acc")]
    assert scores == pytest.approx([200 / 3, 800 / 9, (200 + 800 / 9) / 3])
    learner = everlearn.load_learner(tmp_path)
    blue = torch.tensor([0, 0, 255], dtype=torch.uint8).view(1, 3, 1, 1)
    assert learner.class_names[learner(blue).argmax()] == "blue"
    assert everlearn.report(tmp_path)[0]["protocol"].startswith("python:paints-")
    with pytest.raises(InputError, match="Give it again"):
        everlearn.run(tmp_path / "spec.toml", out=tmp_path / "again")


def test_other_images_make_another_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shade in (1, 0.5, 1):
        assert run(pairs(COLOURS, shade=shade), None)["metrics"]["acc"] == 100
    assert len(list((tmp_path / "runs").iterdir())) == 2
    with pytest.raises(InputError, match="other settings"):
        run(pairs(COLOURS, 5), next((tmp_path / "runs").iterdir()))


def test_any_object_with_train_and_test_will_do_and_one_test_set_is_split_by_class(tmp_path):
    stream = SimpleNamespace(train=[pairs(COLOURS[3:]), pairs(COLOURS[:3])], test=pairs(COLOURS))
    results = run(stream, tmp_path, scenario="task-incremental")
    assert results["accuracy_matrix"] == [[100], [100, 100]]


def test_one_test_set_is_split_by_class_even_if_a_class_returns(tmp_path):
    groups = [["blue", "cyan"], ["red"], ["cyan"], ["lime", "blue"]]
    stream = Stream.from_datasets([*map(pairs, groups)], pairs(["blue", "cyan", "red", "lime"]))
    results = run(stream, tmp_path)
    assert results["accuracy_matrix"][0] == [100]
    assert results["accuracy_matrix"][-1] == [100, 100, None, 100]
    assert [results["metrics"][key] for key in ("acc", "avg_acc", "fm")] == [100, 100, 0]


def test_a_long_tail_follows_the_order_in_which_a_stream_brings_its_classes(tmp_path):
    stream = Stream.from_datasets([pairs([name], 8) for name in COLOURS[2::-1]], pairs(COLOURS[:3]))
    run(stream, tmp_path, scenario__imbalance=0.25)
    assert everlearn.load_learner(tmp_path).counts.flatten().tolist() == [8, 4, 2]


def test_seeds_that_shuffle_the_tasks_of_a_stream_are_reported_together(tmp_path, caplog):
    tasks = [pairs([name]) for name in COLOURS]
    stream, orders = Stream.from_datasets(tasks, tasks), set()
    for seed in range(3):
        settings = {"run__seed": seed, "scenario__domain_order": "shuffled"}
        results = run(stream, tmp_path / str(seed), **settings)
        assert results["metrics"]["acc"] == 100 and sorted(results["classes"]) == COLOURS
        orders.add(tuple(results["classes"]))
    assert len(orders) == 3 and "no effect" not in caplog.text
    assert [row["seeds"] for row in everlearn.report(tmp_path)] == [3]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (["red blue", "red blue"], ["red blue", "red blue"], "must not start again at 0"),
        (["red blue", "red lime"], ["red blue", "blue lime"], "Task 2 is tested on classes"),
    ],
)
def test_a_doubtful_stream_runs_with_a_warning(tmp_path, caplog, train, test, message):
    lists = ([pairs(names.split()) for names in split] for split in (train, test))
    run(Stream.from_datasets(*lists), tmp_path)
    assert message in caplog.text


@pytest.mark.parametrize("step", [0, 1])
def test_a_data_set_with_a_random_transform_gets_a_warning(tmp_path, caplog, step):
    noise = itertools.count(step=step)

    class Noisy(list):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            image = image.copy()
            image.putpixel((6, 6), (next(noise) % 256, 0, 0))
            return image, label

    run(Noisy(pairs(COLOURS)), tmp_path)
    assert ("Remove its random transforms" in caplog.text) == bool(step)


def test_a_list_of_data_sets_is_not_taken_for_one(tmp_path):
    dataset = torch.utils.data.Subset(pairs(COLOURS), range(8))
    with pytest.raises(InputError, match=r"Stream\.from_datasets"):
        run([dataset, dataset], tmp_path)


def test_a_callback_that_probes_the_network_changes_no_bit(tmp_path):
    def probe(event):
        event.learner.net(torch.ones(2, 3, 8, 8, dtype=torch.uint8))

    for name, callback in {"plain": None, "probed": probe}.items():
        run(pairs(COLOURS), tmp_path / name, "er", callback=callback, model__width=2)
    plain, probed = (everlearn.load_learner(folder).state_dict() for folder in tmp_path.iterdir())
    assert any("running_mean" in key for key in plain)
    assert all(torch.equal(plain[key], probed[key]) for key in plain)


def test_an_unshuffled_stream_arrives_in_its_own_order(tmp_path):
    order, events = ["red", "blue", "red", "lime"], []
    stream = Stream.from_datasets([pairs(order, 2)], pairs(order), shuffle=False)
    run(stream, tmp_path, scenario="task-free", callback=events.append, scenario__batch_size=2)
    steps = [event for event in events if event.kind == "step"]
    assert [event.learner.class_names[event.batch.labels[0]] for event in steps] == order


def test_domains_in_folders_in_a_list_and_in_a_stream_give_the_same_run(tmp_path):
    domains = {"bright": pairs(COLOURS, 5), "dim": pairs(COLOURS, 5, 0.8)}
    for name, data in domains.items():
        write_folders(tmp_path / "data" / name, data)
    files = sorted((tmp_path / "data").glob("*/*/*.png"))
    lines = [f"{file},{file.parent.name},{file.parent.parent.name}\n" for file in files]
    (tmp_path / "list.csv").write_text("path,label,domain\n" + "".join(lines))
    sources = [tmp_path / "data", tmp_path / "list.csv", Stream.from_datasets([*domains.values()])]
    for place, source in enumerate(sources):
        results = run(source, tmp_path / str(place), scenario="domain-incremental")
        assert results["accuracy_matrix"] == [[100], [100, 100]]
        assert results["tasks"] == [COLOURS] * 2
        learner = everlearn.load_learner(tmp_path / str(place))
        assert (learner.sums / learner.counts)[0].tolist() == [0, 0, (255 + 204) / 2]
    everlearn.report(tmp_path / "0", out=tmp_path / "report.md")
    assert "1. bright\n2. dim" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_shared_test_set_gives_no_forgetting(tmp_path):
    stream = Stream.from_datasets([pairs(COLOURS), pairs(COLOURS, shade=0.8)], pairs(COLOURS))
    results = run(stream, tmp_path, scenario="domain-incremental")
    assert results["accuracy_matrix"] == [[100], [None, 100]]
    assert [results["metrics"][key] for key in ("acc", "fm", "la")] == [100, None, None]


def test_on_si_blurry_only_seen_classes_count_and_the_order_does_not_matter(tmp_path):
    write_folders(tmp_path / "data/train", pairs(COLOURS, 10))
    write_folders(tmp_path / "data/test", pairs(COLOURS, 2))
    write_folders(tmp_path / "hard/train", pairs(COLOURS, 10))
    write_folders(tmp_path / "hard/test", [(pairs(["red"])[0][0], "blue"), *pairs(COLOURS, 2)])
    settings = {"scenario": "si-blurry", "scenario__batch_size": 2, "run__evaluate_every": 2}
    assert run(tmp_path / "data", tmp_path / "a", **settings)["metrics"]["anytime_acc"] == 100
    for seed in range(3):
        results = run(tmp_path / "hard", tmp_path / f"runs/{seed}", run__seed=seed, **settings)
        assert results["metrics"]["acc"] == pytest.approx(100 * 12 / 13)
    assert everlearn.report(tmp_path / "runs", out=tmp_path / "r.html")[0]["seeds"] == 3


class Fresh(Means):
    needs_new_classes = True


@pytest.mark.parametrize(
    ("stream", "arguments", "message"),
    [
        ([[pairs(["red"])] * 2], {"scenario": "task-incremental"}, "share classes"),
        ([[pairs(["red"])] * 2], {"method": Fresh}, "classes of its own"),
        ([[pairs(["red"])] * 2, [pairs(["red"])]], {}, "2 training sets, but 1 test"),
        ([[pairs(["red"]), []]], {}, "In task 2"),
        ([[]], {}, "a data set for each task"),
        ([[pairs(["red"])]], {"scenario": "si-blurry"}, "draws its own tasks"),
        ([[pairs(["red"]), pairs(["blue"])], [pairs(["red"]), pairs(COLOURS)]], {}, "teach: red"),
        ([[pairs(["red"]), pairs(["blue"])], [pairs(["blue"]), pairs(["red"])]], {}, "teach: blue"),
    ],
    ids=range(8),
)
def test_a_stream_that_cannot_run_is_refused(tmp_path, stream, arguments, message):
    with pytest.raises(InputError, match=message):
        run(Stream.from_datasets(*stream), tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_core50_trains_session_by_session_and_tests_on_unseen_ones(tmp_path):
    for session in (1, 2, 3, 10, 11):
        for thing, (image, _) in enumerate(pairs(["red", "blue"], 1), 1):
            (folder := tmp_path / f"core50/s{session}/o{thing}").mkdir(parents=True)
            image.save(folder / f"C_{session:02}_{thing:02}_000.png")
    results = run(tmp_path / "core50", tmp_path / "out", scenario="domain-incremental")
    assert [name.lstrip("s") for name in results["domains"]] == ["1", "2", "11"]
    assert results["accuracy_matrix"] == [[100], [None, 100], [None, None, 100]]
    assert (results["data"]["train_images"], results["data"]["evaluation_images"]) == (6, 4)
    everlearn.report(tmp_path / "out", out=tmp_path / "report.html")
