"""One Chromium with a fake camera, against real servers with a tiny encoder.

A script error, a breach of the content policy or a request to another host fails any test.
"""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import in_thread
from tiny_dinov2 import tiny_settings, write_weights

from everlearn import Classifier
from everlearn.server.service import Service

FLAGS = (
    "--use-fake-device-for-media-stream=fps=5 --use-fake-ui-for-media-stream --disable-gpu "
    "--disable-quic --disable-background-networking --disable-component-update --disable-sync "
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"
)
PATIENCE = 60_000  # only a failure waits this long
# A message goes after ten seconds, which a busy machine may spend between two steps of a test.
LASTING_MESSAGES = """{
    const original = setTimeout;
    window.setTimeout = (action, delay) => delay === 10_000 ? 0 : original(action, delay);
}"""

expect.set_options(timeout=PATIENCE)


class Server:
    """It can be stopped, and started again at the same address."""

    def __init__(self, path, weights):
        self.path, self._weights = path, weights
        self._running, self._port = ExitStack(), 0

    def start(self, settings=None, **options):
        self.stop()
        defaults = tiny_settings(self._weights) | {"classifier.thumbnails": True} | (settings or {})
        classifier = Classifier.shared(self.path, defaults=defaults, device="cpu")
        return self.serve(Service(classifier, self.path, **options))

    def serve(self, service):
        self.stop()
        self.client = self._running.enter_context(in_thread(service, self._port))
        self._port = self.client.base_url.port
        return self.client

    def stop(self):
        self._running.close()

    def __getattr__(self, name):
        return getattr(self.client, name)


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def server(weights, tmp_path, monkeypatch):
    # To the tiny encoder, all photos of a colour are near-duplicates, which Review would not keep.
    monkeypatch.setattr("everlearn.live.review._NEAR", 2)
    server = Server(tmp_path / "shop.everlearn", weights)
    yield server
    server.stop()


@pytest.fixture
def empty(server):
    server.start()
    return server


@pytest.fixture
def shop(empty):
    empty.teach("red")
    empty.teach("green")
    return empty


@pytest.fixture
def seasoned(empty):
    """With enough images to call another colour unknown."""
    for colour in ("red", "green"):
        empty.teach(colour, numbers=range(40))
    return empty


@pytest.fixture(scope="package")
def first_tab(browser):
    """A new window costs more than most tests, so they share one. Each has its own origin."""
    context = browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(PATIENCE)
    context.add_init_script(LASTING_MESSAGES)
    yield context.new_page()
    context.close()


@pytest.fixture
def visit(first_tab, server):  # after `server`, so that the pages are left first
    context, tabs, faults = first_tab.context, [], []

    def check_request(request):
        if not request.url.startswith((server.url, "blob:", "data:")):
            faults.append(request.url)

    def check_console(line):
        if line.type == "error" and not line.text.startswith("Failed to load resource"):
            faults.append(line.text)

    def note_error(event):
        faults.append(event.error.stack)

    def visit(screen="", size=(1280, 800)):
        page = context.new_page() if tabs else first_tab
        tabs.append(page)
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(f"{server.url}/#{screen}")
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        return page

    listeners = {"request": check_request, "console": check_console, "weberror": note_error}
    for event, listener in listeners.items():
        context.on(event, listener)
    yield visit
    for page in tabs[1:]:
        page.close()
    context.set_offline(False)
    first_tab.goto("about:blank")
    # A later test's server may get the same port, and with it this one's class numbers.
    storage = {"origin": server.url, "storageTypes": "local_storage"}
    context.new_cdp_session(first_tab).send("Storage.clearDataForOrigin", storage)
    first_tab.unroute_all(behavior="ignoreErrors")
    for event, listener in listeners.items():
        context.remove_listener(event, listener)
    assert faults == []
