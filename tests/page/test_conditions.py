"""A lost network, small screens, awkward names and signing in."""

import re

import pytest
from browsing import (
    button,
    card,
    choose,
    go_to,
    look_again,
    message,
    photos,
    press,
    record,
    says,
    settle,
    shown_classes,
    turn_camera_on,
    upload,
)
from playwright.sync_api import expect
from serving import form, png

from everlearn.live.exported import ExportedFile
from everlearn.server.service import Service

MARKUP = "<img src=x onerror=alert(1)>"
UPRIGHT, SIDEWAYS = (390, 720), (667, 375)
CUT_OFF = """[...document.querySelectorAll(".button > span")]
    .filter((each) => each.textContent.length < 20 && each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.textContent)"""
IS_UNCOVERED = """element => {
    const { left, top, width, bottom } = element.getBoundingClientRect();
    return [top + 2, bottom - 2].every((y) =>
        element.contains(document.elementFromPoint(left + width / 2, y)));
}"""


def test_a_recording_outlasts_a_restart_of_the_server(shop, visit):
    page = visit()
    turn_camera_on(page)
    shop.stop()
    record(page, "red")
    says(page, "not taught yet")
    frames = int(message(page, "not taught yet").inner_text().split()[0])
    shop.start()
    look_again(page)
    says(page, "as “red”")
    assert shown_classes(page) == shop.classes() == {"red": 6 + frames, "green": 6}


def test_a_lesson_whose_answer_was_lost_is_taught_once_and_can_be_undone(shop, visit):
    page = visit()

    def lose_answer(route):
        key = {"Idempotency-Key": route.request.headers["idempotency-key"]}
        shop.ok("POST", route.request.url, headers=key, files=form("red", [6]))
        route.abort()

    page.route("**/learn?*", lose_answer, times=1)
    choose(page, card(page, "red"), "Add images", photos("red", 6))
    press(page, "Try again")
    says(page, "Taught 1 image as “red”")
    press(page, "Undo")
    assert shown_classes(page) == {"red": 6, "green": 6}


def test_the_page_works_where_the_browser_keeps_nothing(shop, visit):
    visit()
    page = visit()  # a tab of its own, which takes the script with it
    page.add_init_script("""for (const store of ["localStorage", "sessionStorage"])
        Object.defineProperty(window, store, { get() { throw new Error("blocked"); } })""")
    page.reload()
    choose(page, card(page, "red"), "Add images", photos("red", 6))
    says(page, "Taught 1 image as “red”")
    assert shown_classes(page) == {"red": 7, "green": 6}


def test_every_screen_recovers_from_a_lost_network(shop, visit):
    shop.ask("blue", name="blue.png", unknown_threshold=1)
    page = visit()
    contents = {
        "Review": page.get_by_role("checkbox", name="blue.png"),
        "Quality": page.get_by_text("Accuracy by class"),
        "History": button(page, "Take back lesson 1"),
        "Export": page.get_by_text("POST /predict"),
    }
    # Either the page knows that the server is lost, or only a screen's own request fails.
    page.context.set_offline(True)
    look_again(page)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    for screen in contents:
        go_to(page, screen)
    page.route("**/openapi.json", lambda route: route.abort(), times=1)
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    for screen, content in contents.items():
        go_to(page, screen)
        expect(content).to_be_visible()


@pytest.mark.parametrize("size", [UPRIGHT, SIDEWAYS])
def test_a_phone_can_record_and_nothing_covers_the_focused_button(shop, visit, size):
    for colour in ("blue", "pink"):
        shop.teach(colour, numbers=[0])
    page = visit(size=size)
    assert page.evaluate(CUT_OFF) == []
    turn_camera_on(page)
    record(page, "red", frames=1)
    says(page, "as “red”")
    choose(page, card(page, "red"), "Add images", upload("bad.png", b"no image"))
    says(page, "bad.png")
    settle(page)
    buttons = button(page, "Hold to record").all()
    for each in [*buttons, *buttons[::-1]]:
        each.focus()
        page.wait_for_function(IS_UNCOVERED, arg=each.element_handle())
        expect(page.locator("video")).to_be_in_viewport()


def test_every_screen_fits_a_phone_and_shows_names_as_text_in_its_own_words(empty, visit):
    names = {"red": MARKUP, "green": "../x", "blue": "=1+1", "yellow": "ひまわり" * 50}
    for colour, name in names.items():
        empty.teach(colour, name, range(3), note=MARKUP)
        empty.ok("POST", "/learn", params={"label": "../x", "name": MARKUP}, content=png(colour, 9))
    empty.ask("pink", name=MARKUP, unknown_threshold=1)
    page = visit()
    for screen in ("Teach", "Try", "Review", "Quality", "History", "Export"):
        go_to(page, screen)
        if screen == "Try":
            choose(page, page, "Open an image", upload(MARKUP, png("red")))
        if screen == "Review":
            page.get_by_role("checkbox", name=MARKUP).check()
        if screen not in ("Teach", "Export"):
            expect(page.get_by_text(MARKUP).filter(visible=True).first).to_be_visible()
        expect(page.locator(".spinner")).to_have_count(0)
        assert page.locator("img[src=x]").count() == 0
        if screen != "Export":
            assert not re.search(r"--\w|/learn|audit|evaluate", page.inner_text("body"))
        for width, height in ((360, 640), SIDEWAYS):
            page.set_viewport_size({"width": width, "height": height})
            page.wait_for_function("(width) => innerWidth === width", arg=width)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(CUT_OFF) == []


def test_a_model_that_lists_no_images_is_taught_and_tried(server, visit):
    server.start({"classifier.fixed_size": True, "classifier.thumbnails": False}).teach("red")
    page = visit()
    choose(page, card(page, "Class 2"), "Add images", photos("green", 0, 1))
    says(page, "Taught 2 images")
    assert shown_classes(page) == {"red": 6, "Class 2": 2}
    expect(button(page, "Remove this class")).to_have_count(0)
    go_to(page, "Try")
    choose(page, page, "Open an image", photos("red", 0))
    expect(page.locator(".bars li")).to_have_count(2)
    for screen in ("Review", "Quality", "History"):
        go_to(page, screen)
        expect(page.locator(".spinner")).to_have_count(0)


def test_an_exported_model_is_tried(shop, visit, tmp_path):
    (exported := tmp_path / "shop.onnx").write_bytes(shop.get("/model.onnx").content)
    shop.serve(Service(ExportedFile(exported), exported))
    page = visit()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Try", "Export"])
    choose(page, page, "Open an image", photos("green", 0))
    expect(page.locator(".verdict strong")).to_have_text("green")
    go_to(page, "Export")
    expect(page.get_by_role("button", name="Download")).to_have_count(1)


def test_signing_in_keeps_the_screen_and_a_read_only_server_offers_no_change(shop, visit):
    shop.start(read_only=True, token="secret")
    page = visit("quality")
    for token in ("guess", "secret"):
        page.get_by_label("Token").fill(token)
        with page.expect_navigation():
            press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Quality")
    go_to(page, "Teach")
    expect(card(page, "red").locator("img")).to_have_count(6)
    assert page.get_by_role("button", name=re.compile("record|Add|Remove|Crop|Undo")).count() == 0

    page.route("**/sign-out", lambda route: route.abort(), times=1)
    press(page, "Sign out")
    says(page, "still signed in")
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(f"{shop.url}/sign-in")
    expect(page.get_by_label("Token")).to_be_visible()
