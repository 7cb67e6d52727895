import parts
import pytest


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return parts.write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")
