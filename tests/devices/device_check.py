"""Check methods on a device against the CPU. It downloads nothing and reads no data.

    python tests/devices/device_check.py DEVICE [METHOD | classifier ...]

DEVICE is cuda or mps. For the tests it is pretend, or pretend-mps, which also lacks float64.
"""

import sys
import tempfile
import time
import traceback
from functools import cache, partial
from pathlib import Path

import timm
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from method_sizes import known_settings, sizes

from everlearn import Layout, build_learner
from everlearn.core import device as devices
from everlearn.core.batch import Batch
from everlearn.core.engine import use_engine
from everlearn.core.seeding import generator, seeded
from everlearn.methods.registry import get_method, method_names
from everlearn.nn import weights
from everlearn.nn.encoders.registry import architecture

TASKS = 3
ONE_STEP = {"updates": 1, "rounds": 1, "slow_updates": 1, "slow_rounds": 1, "epochs": 1}
TIMED = ("er", "er-ring", "derpp", "mufan", "instaparam")


@cache
def made_up_weights(name, *_):
    with seeded(0, "encoder"):
        state = timm.create_model(architecture(name)).state_dict()
    return state, {"name": name, "source": "made up", "sha256": "0" * 64}


def noise(task, size, step=0, count=10, classes=2):
    """Random pixels, because flat regions would make ties that rounding decides."""
    draw = generator(0, task, step)
    images = torch.randint(256, (count, 3, size, size), generator=draw, dtype=torch.uint8)
    return Batch(images, classes * task + torch.arange(count) % classes, task, progress=0.5)


def copy_to(learner, device):
    state = {name: value.cpu() for name, value in learner.state_dict().items()}
    return learner.restore(learner.config, learner.setup, learner.layout, state).to(device)


def learn_task(learner, task, device):
    """Returns the change of the weights, in a row."""
    learner.grow(Layout((2,) * (task + 1)))
    before = weights_in_a_row(learner)
    learner.observe(noise(task, learner.setup.image_size).to(device))
    learner.end_task(task)
    return weights_in_a_row(learner) - before


def weights_in_a_row(learner):
    trained = (weight for weight in learner.parameters() if weight.requires_grad)
    return torch.cat([torch.zeros(0), *(weight.detach().flatten().cpu() for weight in trained)])


def check_method(name, device, scenario=None, model=None, **method):
    """Training magnifies rounding, so the CPU starts the last task from the device's state."""
    small = sizes(name)
    learner = build_learner(
        name,
        scenario or get_method(name).scenarios[0],
        method=small["method"] | known_settings(name, ONE_STEP) | method,
        model={"width": 4} | small["model"] | (model or {}),
        image_size=small["image_size"] * (2 if model else 1),
    ).to(device)
    for task in range(TASKS - 1):
        learn_task(learner, task, device)
    resumed, on_cpu = copy_to(learner, device), copy_to(learner, "cpu")
    images = noise(0, learner.setup.image_size, step=1).images
    with torch.no_grad():
        got, want = learner(images.to(device), 0).cpu()[:, :2], on_cpu(images, 0)[:, :2]
    assert (got - want).norm() <= 1e-3 * want.norm(), "its logits differ from the CPU's"
    got, want = learn_task(learner, TASKS - 1, device), learn_task(on_cpu, TASKS - 1, "cpu")
    assert (got - want).norm() <= 0.1 * want.norm(), "its update differs from the CPU's"
    learn_task(resumed, TASKS - 1, device)
    other = resumed.state_dict()
    for key, value in learner.state_dict().items():
        assert torch.equal(value.cpu(), other[key].cpu()), f"a resumed run differs in {key}"


def check_classifier(device):
    from teaching import COLOURS, pairs, photo, tiny_settings, write_weights

    from everlearn import Classifier

    photos = [photo(colour, 99) for colour in COLOURS]
    with tempfile.TemporaryDirectory() as folder:
        settings = tiny_settings(write_weights(Path(folder, "weights.safetensors")))
        trained = {key: value for key, value in settings.items() if not key.startswith("method")}
        for method, given in (("slda", settings), ("er", trained | {"model.width": 4})):
            classifier = Classifier(method, settings=given, device=str(device))
            for colours in (("red", "green"), ("blue",)):
                classifier.learn(pairs(*colours))
            classifier.save(path := Path(folder, f"{method}.safetensors"))
            got, want = (
                {
                    (row, guess.label): guess.confidence
                    for row, found in enumerate(each.predict(photos))
                    for guess in found.top
                }
                for each in (classifier, Classifier.load(path, device="cpu"))
            )
            torch.testing.assert_close(got, want, rtol=0, atol=1e-2)


def check_kernels_and_waits(device):
    """Only the pretend device counts them. Joining groups must not launch more kernels."""
    import pretend_gpu

    for name in ("er", "mufan"):
        learner, launches = (
            build_learner(name, "task-incremental", model={"width": 4}).to(device),
            {},
        )
        for task in range(TASKS):
            learn_task(learner, task, device)
        batch = noise(TASKS - 1, 32).to(device)
        for engine in ("plain", "auto"):
            pretend_gpu.kernels.clear()
            pretend_gpu.waits.clear()
            with use_engine(engine):
                learner.observe(batch)
            launches[engine] = pretend_gpu.kernels.total()
        print(f"{name} launches {launches}")
        assert launches["auto"] <= launches["plain"]
        assert not pretend_gpu.waits, f"{name} waits for the device: {pretend_gpu.waits}"


def engine_ratio(name, device):
    """Seconds a batch on each engine, at the method's default size, in its third task."""
    learner = build_learner(name, "task-incremental").to(device)
    learner.grow(Layout((5,) * TASKS))
    for task in range(TASKS - 1):
        learner.observe(noise(task, 32, count=50, classes=5).to(device))
        learner.end_task(task)
    batch, seconds = noise(TASKS - 1, 32, classes=5).to(device), {"plain": [], "auto": []}
    for engine in [*seconds] * 11:
        started = time.perf_counter()
        with use_engine(engine):
            learner.observe(batch)
        if device.type != "cpu":
            torch.accelerator.synchronize()
        seconds[engine].append(time.perf_counter() - started)
    plain, auto = (torch.tensor(times[2:]).median().item() for times in seconds.values())
    print(f"{name}: plain {1e3 * plain:.0f} ms / auto {1e3 * auto:.0f} ms = {plain / auto:.2f}")


def open_device(name):
    if not name.startswith("pretend"):
        return devices.choose_device(name)
    import pretend_gpu

    pretend_gpu.like_mps = name == "pretend-mps"
    devices.choose_device = torch.device  # before the classifier imports it
    return pretend_gpu.DEVICE


def main(device_name, *names):
    device, failed = open_device(device_name), []
    real_fetch = weights.fetch_weights
    weights.fetch_weights = lambda name, file=None, *more: (
        real_fetch(name, file, *more) if file else made_up_weights(name)
    )
    trained_encoder = {"encoder": "test_resnet", "train_encoder": True}
    checks = {name: partial(check_method, name) for name in method_names()} | {
        "adamw": partial(check_method, "er", scenario="class-incremental", optimizer="adamw"),
        "momentum": partial(check_method, "ewc", momentum=0.9),
        "top-down": partial(check_method, "finetune", model=trained_encoder),
        "bottom-up": partial(
            check_method, "finetune", model=trained_encoder | {"pyramid": "bottom-up"}
        ),
        "classifier": check_classifier,
    }
    if device_name == "pretend":
        checks["kernels"] = check_kernels_and_waits
    with devices.exact_arithmetic(device):
        for name in names or checks:
            try:
                checks[name](device)
                print(f"{name}: ok", flush=True)
            except Exception:
                failed.append(name)
                print(f"{name}: FAILED\n{traceback.format_exc(limit=-6)}", flush=True)
        for name in TIMED if not names and device.type != "pretend" else ():
            engine_ratio(name, device)
    return f"Failed on {device}: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
    except devices.InputError as error:
        sys.exit(str(error))
