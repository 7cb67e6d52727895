import shlex
import zlib

import numpy as np
import pytest
from browsing import dialog, look_again, press, settle, tile
from pictures import encoded
from PIL import Image
from playwright.sync_api import expect
from serving import png, zipped
from teaching import COLOURS

from everlearn import Classifier


def mosaic(colour, number):
    """Varied enough for the tiny encoder to take no two for near-duplicates."""
    draws = np.random.RandomState(zlib.crc32(f"{colour}{number}".encode()))
    cells = (COLOURS[colour] + draws.randint(-160, 161, (8, 8, 3))).clip(0, 255)
    return encoded(Image.fromarray(cells.astype(np.uint8)).resize((32, 32), Image.NEAREST))


@pytest.fixture
def muddled(empty):
    """One lesson of two classes, with two red images among the green."""
    files = {f"{c}/{c}{n}.png": mosaic(c, n) for c in ("red", "green") for n in range(40)}
    files |= {f"green/red{n}.png": mosaic("red", n) for n in (50, 51)}
    empty.ok("POST", "/learn", content=zipped(files), headers={"Content-Type": "application/zip"})
    return empty


def test_confusions_open_and_suspects_are_enlarged_confirmed_or_moved(muddled, visit):
    page = visit("quality")
    wrong = page.get_by_role("region", name="Likely wrong labels").locator(".figure")
    expect(wrong).to_have_text("2")
    press(page, "See 2 images")
    expect(dialog(page).get_by_role("checkbox")).to_have_count(2)
    expect(tile(page, "red51.png")).to_be_visible()
    press(page, "Close")
    press(page, "Enlarge red50.png")
    expect(page.locator(".enlarged")).not_to_have_js_property("naturalWidth", 0)
    press(page, "Close")

    rows = page.locator(".suspects > li")
    press(rows.filter(has_text="red50.png"), "It’s right")
    expect(wrong).to_have_text("1")
    press(rows.filter(has_text="red51.png"), "Move to red")
    expect(wrong).to_have_text("0")
    assert muddled.classes() == {"red": 41, "green": 41}
    expect(rows.filter(has_text="might be").first).to_be_visible()


def test_an_upper_bound_says_so_and_the_precision_follows_the_model(muddled, visit):
    assert muddled.ok("GET", "/evaluate")["upper_bound"]
    page = visit("quality")
    expect(page.get_by_role("region", name="Estimated accuracy")).to_contain_text("At most")
    for precision in ("60", "70"):
        page.get_by_role("slider").fill(precision)
        press(page, "Apply")
        expect(page.get_by_text(f"Set to {precision}%")).to_be_visible()
    press(page, "Undo")
    expect(page.get_by_role("slider")).to_have_value("60")

    muddled.ok("POST", "/remove", json={"classes": ["green"]})
    look_again(page)
    expect(page.get_by_text("Too few images to tell")).to_be_visible()
    press(page, "Clear")
    settle(page)
    assert not muddled.ok("GET", "/info")["precision"]


def test_the_lines_and_files_of_export_work(shop, visit, tmp_path):
    page = visit("export")
    page.get_by_label("The class to teach").fill("Tom's red & blue mug")
    line = page.get_by_role("group", name="Teach with curl").locator("code").inner_text()
    address = shlex.split(line)[-1]
    assert " " not in address
    shop.ok("POST", address, content=png("blue"))
    expect(page.get_by_role("group", name="ONNX file")).to_contain_text('"shop.onnx"')

    with page.expect_download() as download:
        press(page, "Download Copy to share")
    download.value.save_as(copy := tmp_path / "copy" / download.value.suggested_filename)
    assert Classifier.load(copy).classes == {"red": 6, "green": 6, "Tom's red & blue mug": 1}
