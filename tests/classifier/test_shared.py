import shutil

import pytest
from teaching import NARROW, answers, pairs, tiny, tiny_settings

from everlearn import Classifier


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def server(weights, path):
    return Classifier.shared(path, defaults=tiny_settings(weights, method__views=NARROW))


def test_a_lesson_is_on_disk_without_rewriting_the_model(server, path):
    before = path.read_bytes()
    server.learn(pairs("red"), note="first")
    server.learn(pairs("red", "blue", numbers=range(3, 9)))
    assert path.read_bytes() == before
    for _ in range(2):
        loaded = Classifier.load(path)
        assert (loaded.history(), loaded.samples()) == (server.history(), server.samples())
        assert answers(loaded) == pytest.approx(answers(server), abs=1e-4)
        server.flush()
    assert [each.name for each in path.parent.iterdir()] == ["model"]


def test_two_servers_and_a_command_lose_nothing(server, path):
    other = Classifier.shared(path)
    server.learn(pairs("red"))
    other.learn(pairs("blue"))
    with Classifier.editing(path) as command:
        command.learn(pairs("green"))
    server.forget("blue")
    assert (other.refresh(), other.refresh()) == (True, False)
    assert other.classes == Classifier.load(path).classes == {"red": 6, "green": 6}
    assert [each.lesson for each in other.history()] == [1, 3]


def test_a_replaced_file_does_not_get_the_old_ones_lessons(server, path, weights):
    server.learn(pairs("red"))
    fresh = tiny(weights, method__views=NARROW)
    fresh.learn(pairs("blue"))
    fresh.save(path.with_name("new"))
    shutil.copy(path.with_name("new"), path)
    assert server.refresh()
    server.learn(pairs("green"))
    assert server.classes == Classifier.load(path).classes == {"blue": 6, "green": 6}


def test_a_deleted_file_is_written_again(server, path):
    server.learn(pairs("red"))
    path.unlink()
    server.learn(pairs("blue"))
    assert Classifier.load(path).classes == {"red": 6, "blue": 6}


def test_side_files_are_as_private_as_the_model(server, path):
    path.chmod(0o600)
    server.learn(pairs("red"))
    assert path.with_name(".model.lessons").stat().st_mode & 0o077 == 0
