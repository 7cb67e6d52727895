import subprocess
import sys

HEAVY = {"torch", "scipy", "sklearn", "pooch", "joblib", "matplotlib"}
ON_DEMAND = {"pyarrow", "tifffile", "av", "pillow_heif"}


def test_reading_class_folders_imports_only_what_it_needs(tmp_path):
    script = """
import pathlib, sys
from PIL import Image
import everlearn.data.cache, everlearn.data.images, everlearn.data.items
from everlearn.data.sources import open_source

pathlib.Path("cat").mkdir()
Image.new("RGB", (4, 4), "red").save("cat/a.jpg")
open_source(".").train[0].open()
print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert set(printed.split()) & (HEAVY | ON_DEMAND) == set()
