import parts
import pytest
from browsing import card, choose, dialog, go_to, press, says, settle, upload
from pictures import encoded
from playwright.sync_api import expect


def test_good_parts_are_taught_and_a_reject_is_shown_and_marked_good(server, visit, tmp_path):
    server.start(parts.settings(parts.write_weights(tmp_path / "weights.safetensors")))
    page = visit()
    press(page, "Find defects…")
    assert not server.ok("GET", "/status")["inspect"]
    press(dialog(page), "Find defects")
    expect(card(page, "Product 1")).to_be_visible()
    choose(page, page, "Choose a folder", parts.write_mvtec(tmp_path, "brick"))
    says(page, "Taught 12 images")
    assert server.classes() == {"brick": 12}  # and none of its test images

    go_to(page, "Try")
    verdict = page.locator(".verdict strong")
    choose(page, page, "Open an image", upload("good.png", encoded(parts.part("brick", 50))))
    expect(verdict).to_have_text("Pass")
    choose(page, page, "Open an image", upload("bad.png", encoded(parts.defective("brick", 50))))
    expect(verdict).to_have_text("Fail")
    expect(page.locator("canvas.heat")).to_be_visible()
    expect(page.get_by_alt_text("The image in question")).to_be_visible()  # it shapes the frame
    frame, spot = (page.locator(each).first.bounding_box() for each in (".frame", ".spot"))
    centre = (spot["x"] + spot["width"] / 2 - frame["x"]) / frame["width"]
    assert centre == pytest.approx(0.625, abs=0.125)
    press(page, "It’s a good part")
    expect(verdict).to_have_text("Pass")

    go_to(page, "Quality")
    expect(page.locator(".suspects > li").first).to_contain_text("bad.png")
    settle(page)  # a lesson can be on show before the page has its answer
    page.keyboard.press("Control+z")
    settle(page)
    press(page, "5%")
    settle(page)
    assert server.ok("GET", "/info")["thresholds"]["brick"]["false_rejects"] == 0.05

    go_to(page, "Review")
    press(page, "Enlarge bad.png")
    expect(dialog(page).locator(".spot").first).to_be_visible()
    press(page, "Close")
    press(page.get_by_role("region", name="Rejected"), "Pass as “brick”")
    settle(page)
    assert server.classes() == {"brick": 13}
