import pytest
from cli.test_commands import everlearn  # noqa: F401 (a fixture)
from teaching import write_weights

from everlearn.nn.encoders.embedder import Embedder


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that an embedder has been given."""
    sizes, forward = [], Embedder.forward

    def noting(self, images):
        sizes.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(Embedder, "forward", noting)
    return sizes
