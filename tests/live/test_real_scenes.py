"""With the real encoder, on real images."""

import io
import itertools
from contextlib import closing

import pyarrow.parquet as pq
from cameras import as_jpeg, filmed, until, web_server
from PIL import Image, ImageEnhance
from serving import in_process

from everlearn import Classifier


def test_six_regions_of_a_meter_are_read_as_the_six_images_alone(real_data, tmp_path):
    def rows(split, count):
        (file,) = (real_data / "fields/meter-digits").rglob(f"*{split}*.parquet")
        found = pq.read_table(file).to_pylist()
        found = found[:: len(found) // count][:count]
        pictures = [Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB") for row in found]
        return pictures, [str(row["label"]) for row in found]

    model = Classifier(fast=True)
    model.learn(*rows("train", 110))
    digits, truth = rows("test", 36)
    alone = [each.label for each in model.predict(digits)]

    together = []
    for start in range(0, len(digits), 6):
        frame, regions, left = Image.new("RGB", (1280, 720), "grey"), {}, 11
        for place, digit in enumerate(digits[start : start + 6]):
            frame.paste(digit, (left, 97))
            regions[f"digit {place}"] = (left, 97, left + digit.width, 97 + digit.height)
            left += digit.width + 7
        frame.save(tmp_path / f"{start}.png")
        with closing(model.watch(tmp_path, regions=regions, fps=50, hold=0)) as events:
            read = {event.region: event.label for event in (next(events) for _ in regions)}
        together += [read[name] for name in regions]

    assert together == alone
    assert sum(label == true for label, true in zip(together, truth, strict=True)) > 18


def test_from_day_to_night_with_a_few_labels_and_no_restart(real_data, tmp_path):
    def opened(path, size):
        return Image.open(real_data / path).convert("RGB").resize(size)

    def picture(door, is_night, seed):
        yard = opened(sorted((real_data / "flowers/train/roses").iterdir())[10], (320, 240))
        panel = {"closed": "paper-2", "open": "screw"}[door]
        yard.paste(opened(f"defects/{panel}/train/good/000.jpg", (130, 110)), (95, 75))
        if is_night:  # infrared: grey, dim and noisy
            grey = ImageEnhance.Brightness(yard.convert("L")).enhance(0.35)
            return filmed(grey, seed, noise=6, flicker=0.05).convert("RGB")
        return filmed(yard, seed, flicker=0.15)

    def snapshot(request):
        request.reply(body=as_jpeg(picture(*shown, next(seeds))))

    def camera():
        return server.ok("GET", "/cameras")[0]

    def region():
        return camera()["regions"][0]

    def wait_for(label):
        until(lambda: (region()["state"] or {}).get("label", "") == label)

    def label_what_is_new(door):
        kept = until(lambda: [each for g in server.ok("GET", "/review") for each in g["images"]])
        server.ok("POST", "/review/label", json={"images": [e["id"] for e in kept], "label": door})
        wait_for(door)
        return len(kept)

    path, shown, seeds = tmp_path / "door.everlearn", ("closed", False), itertools.count(100)
    model = Classifier.shared(path, fast=True)
    for door in ("closed", "open"):
        model.learn([io.BytesIO(as_jpeg(picture(door, False, n))) for n in range(20)], door)

    with (
        web_server(snapshot) as place,
        in_process(path, "--camera", f"http://{place}", "--fps", 20, "--hold", 0.2) as server,
    ):
        wait_for("closed")
        shown = "closed", True
        until(lambda: region()["drift"])
        assert region()["state"]["label"] is None
        assert label_what_is_new("closed") <= 4
        before = camera()["events"]
        until(lambda: not region()["drift"])
        assert [each["event"] for each in camera()["events"][: -len(before)]] == ["drift_cleared"]
        assert region()["state"]["label"] == "closed"

        shown = "open", True
        until(lambda: region()["state"]["label"] != "closed")
        if region()["state"]["label"] is None:
            assert label_what_is_new("open") <= 4
        assert region()["state"]["label"] == "open"
