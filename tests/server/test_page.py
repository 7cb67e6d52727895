"""The page in Chromium, with its fake camera. Any console error or outside request fails a test."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import png, zipped
from teaching import write_photos

from everlearn import Classifier

FLAGS = (
    "--use-fake-device-for-media-stream --use-fake-ui-for-media-stream --disable-gpu "
    "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
SCREENS = ("Teach", "Try", "Review", "Quality", "History", "Export")
MARKUP = "<img src=x onerror=alert(1)>"
SQUEEZED = """[...document.querySelectorAll(".button span")]
    .filter((each) => each.clientWidth < Math.min(each.scrollWidth - 1, 60))
    .map((each) => each.textContent)"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())


@pytest.fixture
def visit(browser, start):  # after `start`, so that the page closes before its server
    context, faults = browser.new_context(reduced_motion="reduce"), []

    def visit(client, screen="", width=1280):
        def check(request):
            if not request.url.startswith((client.url, "blob:", "data:")):
                faults.append(request.url)

        page = context.new_page()
        page.set_default_timeout(60_000)
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", check)
        page.faults = faults
        page.goto(f"{client.url}/#{screen}")
        return page

    yield visit
    context.close()
    assert faults == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def card(page, name):
    return page.get_by_role("listitem", name=name, exact=True)


def says(page, text):
    expect(page.locator("#toasts .message")).to_contain_text(text)


def choose(page, scope, name, files):
    with page.expect_file_chooser() as chooser:
        press(scope, name)
    chooser.value.set_files(files)


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def drop(page, target, *paths):
    """Real files and folders, as the operating system would hand them over."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})


def test_a_newcomer_records_two_classes_and_corrects_a_live_answer(empty, visit):
    page = visit(empty)
    press(page, "Turn the camera on")
    expect(page.get_by_label("Camera", exact=True)).to_be_visible()
    card(page, "Class 1").get_by_label("Class name").fill("mug")
    page.keyboard.press("Enter")
    card(page, "mug").get_by_role("button", name="Hold to record").hover()
    page.mouse.down()
    expect(card(page, "mug")).to_contain_text(re.compile(r"Recording ([3-9]|\d\d)"))
    page.mouse.up()
    says(page, "as “mug”")
    card(page, "Class 2").get_by_role("button", name="Hold to record").focus()
    page.keyboard.down("Space")
    expect(card(page, "Class 2")).to_contain_text("Recording")
    page.keyboard.up("Space")
    expect(page.locator(".bars li")).to_have_count(2)
    assert [list(each["classes"]) for each in empty.ok("GET", "/history")] == [["mug"], ["Class 2"]]

    before = empty.classes()["mug"]
    page.get_by_role("link", name="Try").click()
    expect(page.locator("canvas.heat")).to_be_visible()
    expect(page.locator(".neighbours img").first).to_be_visible()
    press(page, "Teach this image as mug")
    says(page, "Taught 1 image as “mug”")
    assert empty.classes()["mug"] == before + 1
    video = page.get_by_label("Camera", exact=True).element_handle()
    page.get_by_role("link", name="History").click()
    expect(page.locator(".lessons > li")).to_have_count(3)
    assert video.evaluate("video => video.srcObject") is None


def test_files_folders_and_a_zip_are_taught(empty, visit, tmp_path):
    photos = write_photos(tmp_path / "photos", "red", "green", "blue", numbers=range(2))
    (photos / "blue").rename(tmp_path / "ひまわり")
    (photos / "red/broken.png").write_text("no image")
    page = visit(empty)
    drop(page, page.locator(".importer"), photos / "red", photos / "green")
    says(page, "Taught 4 images, added 2 classes, skipped 1")
    says(page, "red/broken.png")
    expect(page.locator(".class-card")).to_have_count(2)
    choose(page, page, "Choose a folder", tmp_path / "ひまわり")
    says(page, "added 1 class")
    archive = zipped({"all/pink/0.png": png("pink"), "all/red/5.png": png("red", 5)})
    choose(page, page, "Choose a zip", upload("all.zip", archive))
    expect(card(page, "pink")).to_be_visible()
    choose(page, card(page, "red"), "Add images", [upload("6.png", png("red", 6))])
    says(page, "Taught 1 image as “red”")
    (loose := tmp_path / "loose.png").write_bytes(png("green", 7))
    drop(page, card(page, "green"), loose)
    says(page, "Taught 1 image as “green”")
    loose.write_bytes(png("yellow"))
    drop(page, page.get_by_role("heading", name="Teach"), loose)
    page.get_by_role("dialog").get_by_label("Class name").fill("yellow")
    page.keyboard.press("Enter")
    says(page, "as “yellow”")
    assert empty.classes() == {"green": 3, "red": 4, "ひまわり": 2, "pink": 1, "yellow": 1}


def test_classes_images_and_the_crop_are_changed_and_put_back(shop, visit):
    page = visit(shop)
    card(page, "red").get_by_label("Class name").fill("rot")
    page.keyboard.press("Enter")
    says(page, "Renamed")
    press(card(page, "green"), "Remove this class")
    says(page, "Removed “green”")
    assert shop.classes() == {"rot": 6}
    page.keyboard.press("Control+z")
    expect(card(page, "green")).to_contain_text("6 images")

    press(page, "See all images of rot")
    page.get_by_role("checkbox", name="red2.png").check()
    press(page, "Remove")
    expect(page.get_by_role("checkbox")).to_have_count(5)
    press(page, "Undo")
    page.get_by_role("checkbox", name="red2.png").check()
    press(page, "Move to…")
    press(page.get_by_role("dialog", name="Move 1 image to"), "green")
    says(page, "Moved 1 image to “green”")
    page.keyboard.press("Escape")
    assert shop.classes() == {"rot": 5, "green": 7}

    press(page, "Crop")
    box = page.locator(".drawable").bounding_box()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 0.5 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] - 30)
    page.mouse.up()
    press(page, "Save crop")
    says(page, "Set the crop")
    assert shop.ok("GET", "/info")["settings"]["data.crop"] == pytest.approx(
        [0.25, 0, 0.75, 0.5], abs=0.01
    )

    page.get_by_role("link", name="History").click()
    press(page, "Undo: Set the crop")
    says(page, "Undone")
    press(page, "Undo lesson 1")
    says(page, "Undid lesson 1")
    assert shop.classes() == {"green": 6}


def test_a_crop_in_pixels_is_drawn_where_it_is(start, visit):
    client = start({"data.crop": [8, 16, 24, 32]})
    client.teach("red")
    page = visit(client, "try")
    choose(page, page, "Open an image", upload("wide.png", png("red", 9, (1600, 64))))
    expect(page.locator(".verdict")).to_be_visible()
    expect(page.locator(".box")).to_have_attribute("style", "inset: 25% 98.5% 50% 0.5%;")
    page.get_by_role("link", name="Teach").click()
    press(page, "Change crop")
    choose(page, page, "Open an image", upload("red.png", png("red")))
    expect(page.get_by_label("Left %")).to_have_value("25")
    press(page, "Clear")
    says(page, "Cleared the crop")


def test_an_unknown_image_is_reviewed_and_a_suspect_label_mended(seasoned, visit, tmp_path):
    seasoned.teach("red", "green", [50])
    page = visit(seasoned, "try")
    choose(page, page, "Open an image", upload("new.png", png("blue")))
    expect(page.locator(".verdict")).to_contain_text("Unknown")
    page.get_by_role("link", name="Review").click()
    press(page, "Label as…")
    page.get_by_role("dialog").get_by_label("Class name").fill("blue")
    press(page, "New class “blue”")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    page.get_by_role("switch").uncheck()
    expect(page.get_by_text("The server keeps no images")).to_be_visible()

    page.get_by_role("link", name="Quality").click()
    press(page.get_by_role("listitem").filter(has_text="red50.png"), "Move to red")
    says(page, "Moved 1 image")
    assert seasoned.classes() == {"red": 41, "green": 40, "blue": 1}
    page.get_by_role("slider").fill("60")
    press(page, "Apply")
    expect(page.get_by_text("Set to 60%")).to_be_visible()

    page.get_by_role("link", name="Export").click()
    with page.expect_download() as download:
        press(page, "Download Model file")
    download.value.save_as(tmp_path / "copy.safetensors")
    assert Classifier.load(tmp_path / "copy.safetensors").info()["precision"] == 0.6


@pytest.mark.parametrize(("taught", "width"), [(False, 390), (True, 360)])
def test_every_screen_fits_a_phone_and_shows_names_as_text(empty, visit, taught, width):
    names = {"red": MARKUP, "green": "../x", "blue": "=1+1", "yellow": "ひまわり" * 50}
    for colour, name in names.items() if taught else ():
        empty.teach(colour, name, range(3), note=MARKUP)
        empty.ok("POST", "/learn", params={"label": "../x", "name": MARKUP}, content=png(colour, 9))
        empty.ask("pink", name=MARKUP, unknown_threshold=1)
    page = visit(empty, width=width)
    for screen in SCREENS:
        page.get_by_role("navigation").get_by_role("link", name=screen).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(screen)
        if taught and screen == "Try":
            choose(page, page, "Open an image", upload(MARKUP, png("red")))
        if taught and screen in ("Try", "Quality", "History"):
            expect(page.get_by_text(MARKUP).first).to_be_visible()
        expect(page.locator(".spinner:visible")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(SQUEEZED) == []
        assert page.locator("img[src=x]").count() == 0


def test_a_read_only_server_with_a_token_signs_in_and_offers_no_change(shop, start, visit):
    page = visit(start(read_only=True, token="secret"))
    for token in ("guess", "secret"):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Try")
    page.get_by_role("link", name="Teach").click()
    shop.teach("blue")
    expect(card(page, "blue").locator("img")).to_have_count(6)
    assert page.get_by_role("button", name=re.compile("record|Add|Remove|Crop")).count() == 0
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    page.faults[:] = [each for each in page.faults if "401" not in each]  # the form's own status
