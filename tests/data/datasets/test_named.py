import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pictures import encoded, reds, solid, write_files

from everlearn.core.errors import EverlearnError, InputError
from everlearn.data.datasets import named
from everlearn.data.sources import open_source

with zipfile.ZipFile(_buffer := io.BytesIO(), "w") as _archive:
    _archive.writestr("core50_128x128/s1/o1/C_01_01_000.png", encoded(solid(1)))
ARCHIVE = _buffer.getvalue()
CONTENT = [("plug_adapter1", 1)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(kind := self.path.split("/")[1])
        if kind == "silent":
            return
        body = b"<html>Sign in</html>" if kind == "html" else ARCHIVE
        self.send_response({"gone": 404, "moved": 302}.get(kind, 200))
        self.send_header("Location", "/good/core50.zip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:50] if kind == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Publishes "core50" on a loopback server, with one mirror for each behaviour given."""
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(*kinds):
        mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{kind}/" for kind in kinds)
        published = named.Published(mirrors, {"core50.zip": hashlib.md5(ARCHIVE).hexdigest()})
        monkeypatch.setattr(named, "PUBLISHED", {"core50": published})
        return server.requests

    yield publish
    server.shutdown()
    server.server_close()


def test_mirrors_are_tried_in_turn_and_the_download_happens_once(serve):
    requests = serve("gone", "html", "moved")
    assert reds(open_source("CORe-50").train) == reds(open_source("core50").train) == CONTENT
    assert requests == ["gone", "html", "moved", "good"]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("gone", "404"), ("html", "checksum"), ("cut", "cut off|checksum"), ("silent", "reached")],
)
def test_a_failed_download_says_which_file_to_put_where(serve, tmp_path, kind, reason):
    requests, folder = serve(kind), tmp_path / "datasets" / "core50"
    with pytest.raises(EverlearnError, match=reason) as error:
        open_source("core50")
    assert "core50.zip" in str(error.value) and str(folder) in str(error.value)
    assert {path.name for path in folder.iterdir()} <= {".lock"}

    write_files(folder, {"core50.zip": ARCHIVE})
    assert reds(open_source("core50").train) == CONTENT
    assert len(requests) == 1


def test_an_unpacked_copy_is_used_without_a_download(serve, tmp_path):
    requests = serve("good")
    write_files(tmp_path / "datasets/core50", {"s1/o1/C_01_01_000.png": 1})
    assert (reds(open_source("core50").train), requests) == (CONTENT, [])


def test_a_set_without_an_address_says_where_to_put_it(serve):
    serve()
    with pytest.raises(InputError, match=r"no public download.*datasets/core50"):
        open_source("core50")


def test_spellings():
    spellings = ["CIFAR-100", "cifar_10", "miniImageNet", "Fashion MNIST", "TinyImageNet", "./svhn"]
    names = ["cifar100", "cifar10", "mini-imagenet", "fashion-mnist", "tiny-imagenet", None]
    assert [named.find(text) for text in spellings] == names


def test_digits_use_the_whole_range():
    source = open_source("digits")
    assert (len(source.train), source.class_names) == (1797, list("0123456789"))
    assert source.train[1].open().getextrema() == ((0, 255),) * 3
