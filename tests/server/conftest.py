from contextlib import ExitStack

import pytest
from serving import in_thread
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
    """With enough images to call another colour unknown."""
    for colour in ("red", "green"):
        empty.teach(colour, numbers=range(40))
    return empty
