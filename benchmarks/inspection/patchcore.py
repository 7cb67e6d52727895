"""Times anomalib's PatchCore with its defaults. `run.py` starts this in anomalib's environment."""

import json
import statistics
import sys
import time

import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from torchvision.transforms import v2

prepare = v2.Compose(
    [
        v2.ToImage(),
        v2.Resize((256, 256), antialias=True),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def read(paths):
    return torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])


@torch.no_grad()
def main():
    good, tests = json.loads(sys.argv[1])
    model = PatchcoreModel(layers=["layer2", "layer3"], backbone="wide_resnet50_2")
    start = time.perf_counter()
    model.train()(read(good))
    model.subsample_embedding(0.1)
    learning, times = time.perf_counter() - start, []
    for path in tests:
        start = time.perf_counter()
        model.eval()(read([path]))
        times.append(time.perf_counter() - start)
    print(json.dumps({"learn": learning, "answer": statistics.median(times[1:])}))


if __name__ == "__main__":
    main()
