from contextlib import ExitStack

import pytest
from serving import in_thread
from teaching import photo
from tiny_dinov2 import tiny_settings, write_weights

from everlearn import Classifier
from everlearn.server.service import Service


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.everlearn"


@pytest.fixture
def start(weights, path):
    """Starts a server on `path`, and returns its client."""
    with ExitStack() as stack:

        def start(settings=None, path=path, **options):
            settings = tiny_settings(weights) | {"classifier.thumbnails": True} | (settings or {})
            classifier = Classifier.shared(path, defaults=settings, device="cpu")
            return stack.enter_context(in_thread(Service(classifier, path, **options)))

        yield start


@pytest.fixture
def empty(start):
    return start()


@pytest.fixture
def shop(empty):
    empty.teach("red")
    empty.teach("green")
    return empty


@pytest.fixture
def seasoned(empty):
    """Its two classes are near each other, so any other colour is unknown."""
    paler = [photo("red", 100 + number).point(lambda v: 0.7 * v + 30) for number in range(20)]
    empty.teach("red", numbers=range(20))
    empty.service.classifier.learn(paler, "rose")
    return empty
