"""What `watch` costs on a 720p camera, with a --fast model. It fails if a target is missed.

still   the encoder's time on a still scene, against answering every frame
delay   from a change of the scene to its event, when frames come faster than they are answered
memory  over 100,000 frames of RTSP with reconnections. It needs mediamtx and mosquitto.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from PIL import Image, ImageOps
from prometheus_client.parser import text_string_to_metric_families

from everlearn import Classifier

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cameras import (
    Broker,
    RtspServer,
    as_jpeg,
    filmed,
    free_port,
    send_mjpeg,
    web_server,
    write_clip,
)

SIZE = (1280, 720)
RESULTS = Path(__file__).parent / "results/watch.json"
Scenes = dict[str, Image.Image]


def still(model: Path, scenes: Scenes, seconds: int = 60) -> dict:
    """Processor time inside the model, so that a busy machine does not matter."""
    classifier, spent = Classifier.load(model), []
    answer = classifier.predict_and_embed

    def timed(*arguments, **options):
        start = time.process_time()
        found = answer(*arguments, **options)
        spent.append(time.process_time() - start)
        return found

    answer([scenes["closed"]])  # loads the encoder
    classifier.predict_and_embed = timed
    results = {}
    for name, noise, flicker in (("day", 2, 0), ("noisy", 10, 0), ("flickering", 2, 0.15)):
        frames = (filmed(scenes["closed"], seed, noise, flicker) for seed in range(5 * seconds))
        clip = write_clip(model.with_name("still.mp4"), frames, fps=5, crf=28)
        spent.clear()
        list(classifier.watch(clip, fps=5))
        watching = list(spent)
        spent.clear()
        with av.open(clip) as container:
            for frame in container.decode():
                timed([frame.to_image()])
        results[name] = {
            "noise": noise,
            "flicker": flicker,
            "frames": len(spent),
            "encoded": len(watching),
            "share_of_encoder_time": round(sum(watching) / sum(spent), 4),
        }
    # A scene whose exposure jumps in every frame is not still. It shows where the saving ends.
    shares = [results[name]["share_of_encoder_time"] for name in ("day", "noisy")]
    return results | {"met": max(shares) <= 0.1}


def delay(model: Path, scenes: Scenes, changes: int = 40) -> dict:
    """The picture shakes, so that each frame that is looked at must be encoded."""
    files = {
        name: [as_jpeg(picture.rotate(0, translate=(shift, 0))) for shift in range(0, 44, 4)]
        for name, picture in scenes.items()
    }
    shown, sent, delays = "closed", itertools.count(), []

    def stream(request) -> None:
        send_mjpeg(request, (files[shown][number % 11] for number in sent), 0.005)

    with (
        web_server(stream) as place,
        watching(model, f"http://{place}", "--hold", 0, stdout=subprocess.PIPE) as (process, port),
    ):
        labels = (json.loads(line).get("label") for line in process.stdout)
        next(labels)
        start, before = time.monotonic(), metrics(port)
        first = next(sent)
        for _ in range(changes):
            time.sleep(1.5)
            shown, changed_at = "open" if shown == "closed" else "closed", time.monotonic()
            next(label for label in labels if label == shown)
            delays.append(time.monotonic() - changed_at)
        seconds, after = time.monotonic() - start, metrics(port)
        sent_rate = (next(sent) - first) / seconds
    looked_at = after["everlearn_camera_frames_total"] - before["everlearn_camera_frames_total"]
    quarters = [statistics.median(delays[n : n + changes // 4]) for n in range(0, changes, 10)]
    return {
        "frames_sent_a_second": round(sent_rate),
        "frames_answered_a_second": round(looked_at / seconds),
        "median_delay_by_quarter": [round(each, 3) for each in quarters],
        "longest_delay": round(max(delays), 3),
        "met": sent_rate > looked_at / seconds and quarters[-1] < 1.5 * quarters[0],
    }


def memory(model: Path, scenes: Scenes, frames: int = 100_000) -> dict:
    """The scene changes every 200 frames, and the camera hangs up after each 1,000."""
    shots = [scenes["closed"], scenes["open"], ImageOps.invert(scenes["open"])]
    pictures = (picture for picture in shots for _ in range(200))
    clip = write_clip(model.with_name("loop.mp4"), pictures, fps=25, crf=28, key_interval=25)
    resident, now = {}, {"everlearn_camera_frames_total": 0.0}
    with (
        RtspServer(model.parent, ("me", "pw")) as server,
        Broker(model.parent) as broker,
        watching(
            model,
            f"rtsp://me:pw@127.0.0.1:{server.port}/door",
            *("--mqtt", f"mqtt://127.0.0.1:{broker.port}", "--hold", 0.1),
            stdout=subprocess.DEVNULL,
        ) as (process, port),
    ):
        rate = 25.0
        while (seen := now["everlearn_camera_frames_total"]) < frames:
            assert process.poll() is None
            start = time.monotonic()
            publish(clip, f"rtsp://127.0.0.1:{server.port}/door", 1000, rate)
            seconds = time.monotonic() - start
            with suppress(OSError):  # it may still be starting
                now = metrics(port)
                count = round(now["everlearn_camera_frames_total"])
                resident[count] = round(now["process_resident_memory_bytes"] / 1e6)
                rate = max(25, 1.4 * (count - seen) / seconds)  # a little more than it takes
        status = Path(f"/proc/{process.pid}/status").read_text()
    peak = round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)
    tenths = [
        round(statistics.median(size for count, size in resident.items() if low < count <= high))
        for low, high in itertools.pairwise(range(0, frames + 1, frames // 10))
    ]
    return {
        "frames": round(seen),
        "encoded": round(now["everlearn_camera_encoded_total"]),
        "connections": len(resident),
        "median_mb_by_tenth": tenths,
        "peak_mb": peak,
        "met": peak < 400 and tenths[-1] < 1.05 * tenths[1],
    }


def publish(clip: Path, address: str, count: int, rate: float) -> None:
    options = {"rtsp_transport": "tcp"}
    with av.open(clip) as source, av.open(address, "w", "rtsp", container_options=options) as sink:
        stream = sink.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(each), each.is_keyframe) for each in source.demux() if each.size]
        start = time.monotonic()
        for number, (content, is_key) in zip(range(count), itertools.cycle(packets)):
            packet = av.Packet(content)
            packet.stream, packet.is_keyframe, packet.time_base = stream, is_key, Fraction(1, 25)
            packet.pts = packet.dts = number
            sink.mux(packet)
            time.sleep(max(0, start + number / rate - time.monotonic()))


@contextmanager
def watching(model: Path, *arguments, stdout) -> Iterator[tuple[subprocess.Popen, int]]:
    port = free_port()
    options = [model, *arguments, "--fps", 1000, "--metrics", port]
    command = [sys.executable, "-m", "everlearn", "watch", *map(str, options)]
    with subprocess.Popen(command, stdout=stdout) as process:
        try:
            yield process, port
        finally:
            process.kill()


def metrics(port: int) -> dict[str, float]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    families = text_string_to_metric_families(text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def main() -> None:
    parts = {"still": still, "delay": delay, "memory": memory}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", nargs=2, type=Path, help="any two, which become the two scenes")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    pictures = [Image.open(path).convert("RGB").resize(SIZE) for path in given.photos]
    scenes, met = dict(zip(("closed", "open"), pictures, strict=True)), True
    with TemporaryDirectory() as folder:
        model = Path(folder) / "door.everlearn"
        classifier = Classifier.shared(model, fast=True)
        for name, picture in scenes.items():
            moved = [picture.rotate(0, translate=(shift, 0)) for shift in range(0, 44, 2)]
            classifier.learn([filmed(each, n, flicker=0.15) for n, each in enumerate(moved)], name)
        for name in given.parts:
            result = parts[name](model, scenes)
            print(name, json.dumps(result), flush=True)
            stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            RESULTS.write_text(json.dumps(stored | {name: result}, indent=2) + "\n")
            met &= result["met"]
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
