"""Who may ask, and how much."""

import asyncio
import http.client
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import form, png

from everlearn import InputError
from everlearn.server import limits, sign_in
from everlearn.server.guard import Guard
from everlearn.server.listening import listen

TOKEN = "correct horse"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def operations(client, **options):
    paths = client.ok("GET", "/openapi.json", **options)["paths"]
    return [(method, re.sub(r"\{\w+\}", "1", path)) for path in paths for method in paths[path]]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example", "localhost.example"])
def test_another_address_needs_a_token(host, monkeypatch):
    monkeypatch.delattr("socket.create_server")
    with pytest.raises(InputError, match="EVERLEARN_TOKEN"):
        listen(host, 0, None)


def test_a_busy_port_is_named(empty):
    port = empty.base_url.port
    with pytest.raises(InputError, match=f"port {port}: Address already in use"):
        listen("127.0.0.1", port, None)


def test_with_a_token_all_but_health_and_the_sign_in_need_it(start):
    shop = start(token=TOKEN)
    others = [("get", path) for path in ("/", "/openapi.json", "/page/main.js", "/nowhere")]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {TOKEN}"}):
        answered = {
            path
            for method, path in operations(shop, headers=BEARER) + others
            if shop.request(method, path, headers=headers).status_code != 401
        }
        assert answered == {"/health", "/sign-in"}
    assert shop.get("/info", headers={"Authorization": b"Bearer \xe9"}).status_code == 401
    assert shop.get("/info", headers=BEARER | {"Host": "shop.example"}).status_code == 200


def test_signing_in_gives_a_cookie_that_other_sites_cannot_use(start):
    shop = start(token=TOKEN)
    assert shop.post("/sign-in", data={"token": "wröng"}).status_code == 401
    assert not shop.cookies
    cookie = shop.post("/sign-in", data={"token": TOKEN}).headers["Set-Cookie"]
    assert ("HttpOnly" in cookie, "SameSite=strict" in cookie, TOKEN in cookie) == (
        True,
        True,
        False,
    )
    assert shop.get("/info").status_code == 200
    assert shop.get("/info", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    shop.post("/sign-out")
    assert shop.get("/info").status_code == 401


def test_other_websites_can_neither_read_nor_change(shop):
    port = shop.base_url.port
    foreign = [
        {"Host": f"shop.example:{port}"},
        {"Host": f"shop.example:{port}", "Origin": f"http://shop.example:{port}"},
        {"Host": "127.0.0.1.shop.example"},
        {"Origin": "https://shop.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in foreign:
        assert shop.get("/info", headers=headers).status_code == 403
        assert shop.post("/undo", headers=headers).status_code == 403
    assert shop.classes() == {"red": 6, "green": 6}
    for host in (f"localhost:{port}", f"[::1]:{port}", "LOCALHOST"):
        assert shop.get("/info", headers={"Host": host, "Origin": f"http://{host}"}).is_success
    linked = shop.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.is_success
    assert "frame-ancestors 'none'" in linked.headers["Content-Security-Policy"]


def test_a_read_only_server_refuses_every_change(shop, start):
    replica = start(read_only=True)
    allowed = {
        path
        for method, path in operations(replica)
        if method != "get" and replica.request(method, path).status_code != 403
    }
    assert allowed == {"/predict", "/explain", "/hf", "/sign-in", "/sign-out"}
    assert replica.ask("red", 0)["label"] == "red"


def begin(client, path, length, **headers):
    """A request whose body never comes."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.request("POST", path, headers={"Content-Length": str(length), **headers})
    return connection


@pytest.mark.parametrize(
    ("route", "limit", "kind"),
    [
        ("/predict", limits.IMAGE_BYTES, "image/png"),
        ("/learn?label=a", limits.IMAGE_BYTES, "image/png"),
        ("/learn", limits.ARCHIVE_BYTES, "application/zip"),
        ("/forget", limits.JSON_BYTES, "application/json"),
    ],
)
def test_a_large_body_is_refused_unread(empty, route, limit, kind):
    assert begin(empty, route, limit + 1, **{"Content-Type": kind}).getresponse().status == 413


def test_bodies_of_unstated_length_and_long_forms_are_bounded_too(shop, monkeypatch):
    monkeypatch.setattr(limits, "IMAGES", 5)
    assert shop.post("/predict", files=form("red", range(5))).status_code == 200
    assert shop.post("/predict", files=form("red", range(6))).status_code == 413
    monkeypatch.setattr(limits, "IMAGE_BYTES", 1000)
    assert shop.post("/predict", content=iter([png("red")])).status_code == 413
    assert shop.post("/forget", content=iter([b" " * 2**19] * 3)).status_code == 413


def test_a_session_is_scoped_expires_and_ends_for_good(start, monkeypatch):
    def signed_in(server):
        answer = server.post("/sign-in", data={"token": TOKEN, "screen": "#review"})
        server.cookies.clear()
        assert answer.headers["Location"] == "./#review"
        cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
        assert not any(each.startswith("Path") for each in attributes)
        assert f"Max-Age={sign_in.SESSION_SECONDS}" in attributes
        return {"Cookie": cookie}

    shop = start(token=TOKEN)
    ended, other = signed_in(shop), signed_in(shop)
    assert shop.post("/sign-out", headers=ended).status_code == 204
    for server in (shop, start(token=TOKEN)):
        assert server.get("/info", headers=ended).status_code == 401
        assert server.get("/info", headers=other).status_code == 200
    monkeypatch.setattr(sign_in, "SESSION_SECONDS", 0)
    assert shop.get("/info", headers=signed_in(shop)).status_code == 401
    assert shop.get("/sign-in").headers["Location"] == "./"
    assert "<b>" not in shop.post("/sign-in", data={"token": "no", "screen": "<b>"}).text


@pytest.mark.parametrize(
    "header", ["X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Forwarded"]
)
def test_a_proxy_needs_a_token(empty, header):
    assert empty.get("/info", headers={header: "x"}).status_code == 403
    assert empty.get("/health", headers={header: "x"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://shop.example:8443"}, 303),
        ({"Origin": "https://shop.example:8443", "Sec-Fetch-Site": "same-origin"}, 303),
        ({"Origin": "http://shop.example:8080", "X-Forwarded-For": "127.0.0.1"}, 303),
        ({"Origin": "https://shop.example:8444", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://shop.example:8080"}, 403),
        ({"Origin": "https://other.example:8443"}, 403),
    ],
)
def test_a_proxy_may_leave_the_port_out_of_the_host(start, headers, status):
    headers = headers | {"Host": "shop.example"}
    answer = start(token=TOKEN).post("/sign-in", data={"token": TOKEN}, headers=headers)
    assert answer.status_code == status


def test_nothing_but_http_passes_the_guard():
    sent = []

    async def send(message):
        sent.append(message["type"])

    with ThreadPoolExecutor(1) as pool:  # Playwright may have left a loop running on this thread
        guard = Guard(app=None, sessions=None)
        pool.submit(asyncio.run, guard({"type": "websocket"}, None, send)).result()
    assert sent == ["websocket.close"]
