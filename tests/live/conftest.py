import io
import shutil

import pytest
from cameras import as_jpeg, filmed, scene
from tiny_dinov2 import tiny_settings, write_weights

from everlearn import Classifier


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture(scope="session")
def taught_door(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("door") / "door.everlearn"
    model = Classifier.shared(path, settings=tiny_settings(weights))
    for door in ("closed", "open"):
        # As the tests' cameras show it: with and without noise, and compressed or not.
        pictures = [filmed(scene(door), seed, seed % 4, flicker=0.15) for seed in range(12)]
        model.learn(pictures + [io.BytesIO(as_jpeg(each)) for each in pictures], door)
    return path


@pytest.fixture
def door(taught_door, tmp_path):
    """The file of a model that knows the closed and the open door."""
    return shutil.copyfile(taught_door, tmp_path / "door.everlearn")
