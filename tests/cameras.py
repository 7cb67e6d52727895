"""Scenes, cameras and receivers for the tests of `watch`. Every server listens on loopback only."""

import io
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image, ImageDraw

PATIENCE = 30
DOORS = {"closed": (200, 60, 40), "open": (30, 60, 190), "covered": (40, 230, 60)}


@cache
def scene(door, size=(320, 240)):
    picture = Image.linear_gradient("L").resize(size).point(lambda v: 60 + v // 2).convert("RGB")
    edges = (0, 0, 1, 1) if door == "covered" else (0.25, 0.2, 0.75, 0.9)
    box = [edge * side for edge, side in zip(edges, size * 2, strict=True)]
    ImageDraw.Draw(picture).rectangle(box, DOORS[door])
    return picture


def filmed(picture, seed, noise=3.0, flicker=0.0):
    """With the sensor's noise, and an exposure that varies by up to `flicker`."""
    draws = np.random.default_rng(seed)
    pixels = np.asarray(picture, np.float32) * draws.uniform(1 - flicker, 1 + flicker)
    pixels += noise * draws.standard_normal(pixels.shape, np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def as_jpeg(picture):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()


def add_h264(container, size, fps, **options):
    stream = container.add_stream("libx264", fps, {"preset": "ultrafast", **options})
    stream.width, stream.height, stream.pix_fmt = *size, "yuv420p"
    return stream


def write_clip(path, pictures, fps=5, crf=18, key_interval=250):
    av = pytest.importorskip("av")
    with av.open(path, "w") as container:
        stream = None
        for picture in pictures:
            stream = stream or add_h264(
                container, picture.size, fps, crf=str(crf), g=str(key_interval)
            )
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    """A program that can be killed, and started again at the same port."""

    def __init__(self, name, folder):
        self.program = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if self.program is None:
            pytest.skip(f"{name} is not installed")
        self.folder, self.port, self.process = folder, free_port(), None

    def start(self):
        with (self.folder / f"{self.port}.log").open("a") as log:
            command = [self.program, *self.arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)
        until(self._is_listening)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, (self.folder / f"{self.port}.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


class Broker(Daemon):
    def __init__(self, folder, login=None):
        super().__init__("mosquitto", folder)
        self.login, self.arguments = login, ["-c", "mosquitto.conf"]
        # Started by root, it would become a user who cannot read these files.
        lines = [f"listener {self.port} 127.0.0.1", "user root"]
        lines.append("password_file passwords" if login else "allow_anonymous true")
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        if login:
            command = ["mosquitto_passwd", "-b", "-c", "passwords", *login]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)


class RtspServer(Daemon):
    """Anyone on this machine may publish, and only `login` may read."""

    def __init__(self, folder, login):
        super().__init__("mediamtx", folder)
        here = {"ips": ["127.0.0.1"]}
        config = dict.fromkeys(
            ["api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"], False
        )
        config |= {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}], **here},
                {"user": login[0], "pass": login[1], "permissions": [{"action": "read"}], **here},
            ],
            "paths": {"door": {}},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(config))
        self.arguments = ["mediamtx.yml"]


class Publisher:
    """Sends `picture` over RTSP in real time, whenever the server is there."""

    def __init__(self, server, picture, fps=4):
        self.av = pytest.importorskip("av")
        self.address = f"rtsp://127.0.0.1:{server.port}/door"
        self.picture, self.fps, self.odd_frames, self.sent = picture, fps, [], 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def wait_for_frames(self, count):
        goal = self.sent + count
        until(lambda: self.sent >= goal)

    def _run(self):
        options = {"rtsp_transport": "tcp", "timeout": "5000000"}
        while not self._stop.wait(0.1):
            with (
                suppress(self.av.FFmpegError),
                self.av.open(self.address, "w", "rtsp", container_options=options) as container,
            ):
                self._send(container)

    def _send(self, container):
        size = self.picture.size
        stream = add_h264(container, size, self.fps, tune="zerolatency", g=str(self.fps), crf="18")
        number = 0
        while not self._stop.wait(1 / self.fps):
            picture = self.odd_frames.pop() if self.odd_frames else self.picture
            frame = self.av.VideoFrame.from_image(filmed(picture, self.sent))
            frame.pts, frame.time_base = number, Fraction(1, self.fps)
            container.mux(stream.encode(frame))
            number, self.sent = number + 1, self.sent + 1

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._stop.set()
        self._thread.join()


class Subscriber:
    """A real MQTT client that hears everything, and returns when the broker does."""

    def __init__(self, broker):
        paho = pytest.importorskip("paho.mqtt.client")
        self.messages, subscribed = [], threading.Event()
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        if broker.login:
            client.username_pw_set(*broker.login)
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append(
            (message.topic, message.payload.decode(), time.monotonic())
        )
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        until(subscribed.is_set)

    def heard(self, topic):
        return [payload for each, payload, _ in self.messages if each == topic]

    def latest(self):
        """As the broker retains them: an empty message removes its topic."""
        latest = {topic: payload for topic, payload, _ in self.messages}
        return {topic: payload for topic, payload in latest.items() if payload}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.disconnect()
        self.client.loop_stop()


@contextmanager
def web_server(answer):
    """`answer` is given each request's handler. Yields the host and port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                answer(self)

        do_POST = do_GET

        def reply(self, status=200, body=b"", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_mjpeg(request, files, pause):
    request.reply(Content_Type="multipart/x-mixed-replace; boundary=frame")
    for file in files:
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(file)
        request.wfile.write(head + file + b"\r\n")
        time.sleep(pause)
