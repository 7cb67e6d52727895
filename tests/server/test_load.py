"""Slow, idle and repeating clients."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from serving import Client, form, in_process, png, until

from everlearn.server import limits

needs_signals = pytest.mark.skipif(os.name == "nt", reason="needs signals")


def connect(client, text=""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    connection.sendall(text.encode())
    return connection


def upload(client, route="/predict", kind="image/png"):
    """Its body has begun, and will never end."""
    headers = f"Host: localhost\r\nContent-Type: {kind}\r\nContent-Length: 99999\r\n"
    return connect(client, f"POST {route} HTTP/1.1\r\n{headers}\r\nPK")


@needs_signals
def test_idle_connections_and_dripping_uploads_block_nobody(shop, path):
    """The server may open only 1,024 files, as under many service managers."""
    import resource

    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2000:  # `shop` has tried to raise it
        pytest.skip("this process may not open enough connections")
    with in_process(path, open_files=1024) as server, ExitStack() as stack:
        for _ in range(1500):
            stack.enter_context(connect(server))
        for _ in range(40):
            stack.enter_context(upload(server))
            stack.enter_context(upload(server, "/learn", "application/zip"))
        assert server.get("/health").is_success
        assert server.ask("red", 0)["label"] == "red"
        assert server.teach("blue")["added"] == 6
        server.process.terminate()
        server.process.wait(10)


@pytest.mark.parametrize("sent", ["", "GET /health HTTP/1.1\r\n"])
def test_a_connection_without_a_request_is_closed(empty, monkeypatch, sent):
    monkeypatch.setattr(limits, "IDLE_CONNECTION_SECONDS", 0.05)
    with connect(empty, sent) as connection, suppress(ConnectionResetError):
        assert connection.recv(1) == b""


@pytest.mark.parametrize(("route", "kind"), [("/predict", "a/b"), ("/learn", "application/zip")])
def test_an_upload_that_drips_is_refused(empty, monkeypatch, route, kind):
    monkeypatch.setattr(limits, "SLOWEST_SECONDS", 0.2)
    with upload(empty, route, kind) as connection:
        connection.settimeout(0.02)

        def drip():
            with suppress(TimeoutError):
                return connection.recv(100)
            connection.send(b"x")
            return None

        assert until(drip).split()[1] == b"408"


def test_all_uploads_together_are_bounded(shop, monkeypatch):
    large = png("red", 0, (300, 300))
    monkeypatch.setattr(limits, "UPLOADED_BYTES", len(large))
    assert [shop.post("/predict", content=large).status_code for _ in range(2)] == [200, 200]
    assert shop.post("/predict", content=large + b"\0").status_code == 429


@needs_signals
def test_a_killed_servers_uploads_go_at_the_next_start(shop, path, tmp_path, monkeypatch, start):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    with (
        in_process(path, TMPDIR=str(folder)) as server,
        upload(server, "/learn", "application/zip"),
    ):
        until(lambda: list(folder.glob("*/upload.zip")))
        start().get("/health")
        assert list(folder.glob("*/upload.zip"))
        server.process.kill()
        server.process.wait()
    start().get("/health")
    assert list(folder.glob("everlearn*")) == []


def test_a_change_with_a_key_acts_once(shop):
    def send(key, route="/learn?label=blue", **body):
        with Client(shop.url, headers={"Idempotency-Key": key}) as client:
            return client.post(route, **body or {"files": form("blue")})

    with ThreadPoolExecutor() as pool:
        first, second = (answer.json() for answer in pool.map(send, ["a", "a"]))
    assert (first["added"], first) == (6, second)
    assert send("b").json()["added"] == 0
    rename = {"route": "/rename", "json": {"old": "pink", "new": "rose"}}
    assert send("c", **rename).status_code == 400
    shop.teach("pink")
    assert [send("c", **rename).status_code for _ in range(2)] == [200, 200]


def test_running_out_of_memory_is_not_the_images_fault(shop, monkeypatch):
    def decode(*arguments, **options):
        raise MemoryError

    content = png("blue")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", decode)
    for route in ("/predict", "/learn?label=blue&strict=false"):
        assert shop.refusal("POST", route, content=content) == (503, "out_of_memory")
