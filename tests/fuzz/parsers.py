"""Coverage-guided fuzzing of the parsers of users' files. Only an `InputError` may come out.

pip install atheris
python tests/fuzz/parsers.py list|archive|model [-max_total_time=200]
"""

import io
import json
import logging
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["everlearn", "zipfile", "tarfile"]):
    from pictures import write_files

    from everlearn.core.errors import InputError
    from everlearn.data.sources import find_images, open_source

LISTS = [
    "path,label,is_valid\nimages/a.png,cat,0\nb.png,'=dog,1\n",
    "Title\nid;breed;domain\na;3.0;x\nb;#N/A;y\n",
    "f\tcat\tdog\n/up/0a1b2c3d-a.png\t1\t0\nhttp://x/?d=b.png\t0\t1\n",
    '{"classes": ["a"], "labels": {"a": 0, "b": null}}',
    'path,label,confidence,familiarity,top1,reviewed\n"b.png#page=2",a,1,1,a,x\nb.png row 1,a\n',
    ",f,k\n0,train/my a.png,['x']\n1,val/b.png,x y\n",
    "images/a.png 0\nmy b.png -1\n",
    json.dumps({"b.png": {"name": "cat"}, "a.png": "dog"}, indent=1),
    json.dumps({"file_name": "b.png", "label": ["cat"], "split": "test"}),
    json.dumps(
        [{"data": {"image": "a"}, "annotations": [{"result": [{"value": {"choices": []}}]}]}]
    ),
]


def read(source):
    for opening in (lambda: open_source(source).train, lambda: find_images(source)):
        with suppress(InputError):
            for item in opening()[:4]:
                with suppress(InputError):
                    item.open()


def lists(folder):
    inbox = write_files(folder / "in", {"images/a.png": 1, "b.png": 2})

    def check(data):
        (inbox / "metadata.csv").write_bytes(data)
        read(inbox / "metadata.csv")
        read(inbox)

    return [text.encode() for text in LISTS], check


def archives(folder):
    write_files(folder / "a", {"train/cat/a.png": 1, "test/cat/a.png": 2})
    write_files(folder / "b", {"b.png": 1, "l.csv": LISTS[0].encode()})
    kinds = [(name, kind) for name in "ab" for kind in ("zip", "tar", "gztar")]
    packed = (shutil.make_archive(folder / name, kind, folder / name) for name, kind in kinds)
    return [Path(path).read_bytes() for path in packed], lambda data: read(io.BytesIO(data))


def models(folder):
    """Half of the inputs are raw files. The others edit an old file and mend its checksum."""
    import torch

    with atheris.instrument_imports(include=["everlearn"]):
        from teaching import pairs, tiny
        from tiny_dinov2 import write_weights

        from everlearn import Classifier
        from everlearn.core import tensor_file

    model, path = tiny(write_weights(folder / "weights"), classifier__thumbnails=True), folder / "m"
    model.learn(pairs("red", "blue", numbers=range(2)))
    model.save(path)
    old = (Path(__file__).parents[1] / "fixtures").glob("model-v?-slda.safetensors")
    states = [tensor_file.load(each, "model", 99) for each in old]
    values = [None, -1, 0, 1, 3, 2**40, 0.5, "", "x", [], [[]], [0], ["x"], {}, {"x": 1}, True]
    changes = [torch.flatten, torch.neg, torch.Tensor.float, torch.Tensor.long, torch.zeros_like]
    changes += [lambda tensor: tensor.reshape(-1)[1:], lambda tensor: torch.atleast_1d(tensor)[1:]]

    def edited(value, draw):
        if isinstance(value, dict | list) and value and draw.ConsumeIntInRange(0, 7):
            key = draw.PickValueInList(
                [*value] if isinstance(value, dict) else [*range(len(value))]
            )
            value = value.copy()
            value[key] = edited(value[key], draw)
            return value
        return draw.PickValueInList(values)

    def check(data):
        draw = atheris.FuzzedDataProvider(data)
        if len(data) > 100:
            path.write_bytes(data)
        else:
            tensors, metadata = draw.PickValueInList(states)
            version = metadata["format_version"]
            if draw.ConsumeBool():
                name = draw.PickValueInList([*tensors])
                tensors = tensors | {name: draw.PickValueInList(changes)(tensors[name])}
            else:
                key = draw.PickValueInList([*metadata])
                metadata = metadata | {key: edited(metadata[key], draw)}
            tensor_file.save(path, tensors, metadata, "model", version)
        with suppress(InputError):
            loaded = Classifier.load(path)
            loaded.info(), loaded.samples(), loaded.history()

    return [path.read_bytes(), *(bytes([n]) * 12 for n in range(0, 256, 5))], check


def main(folder):
    logging.disable()
    seeds, check = {"list": lists, "archive": archives, "model": models}[sys.argv[1]](folder)
    corpus = write_files(folder / "corpus", {str(n): seed for n, seed in enumerate(seeds)})
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=20", *sys.argv[2:]], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(tempfile.mkdtemp(prefix="everlearn-fuzz-")))
