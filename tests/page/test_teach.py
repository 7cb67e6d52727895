import pytest
from browsing import (
    Held,
    button,
    card,
    choose,
    dialog,
    drag,
    drop,
    go_to,
    message,
    name_class,
    next_frame,
    photos,
    press,
    record,
    remove_class,
    rename,
    says,
    settle,
    shown_classes,
    tile,
    turn_camera_on,
    upload,
)
from playwright.sync_api import expect
from serving import png, zipped
from teaching import write_photos


def test_a_newcomer_records_two_classes_and_corrects_a_live_answer(empty, visit):
    page = visit()
    turn_camera_on(page)
    rename(page, "Class 1", "mug")
    record(page, "mug")
    says(page, "as “mug”")
    next_frame(page)  # the same frame again would be moved, and not taught
    card(page, "Class 2").get_by_role("button", name="Hold to record").focus()
    page.keyboard.down("Space")
    expect(card(page, "Class 2").locator(".fresh").first).to_be_visible()
    page.keyboard.up("Space")
    expect(page.locator(".bars li")).to_have_count(2)
    assert [list(each["classes"]) for each in empty.ok("GET", "/history")] == [["mug"], ["Class 2"]]

    before = empty.classes()["mug"]
    go_to(page, "Try")
    expect(page.locator("canvas.heat")).to_be_visible()
    expect(page.locator(".legend")).to_contain_text("Evidence for “")
    stream = page.locator("video").evaluate_handle("video => video.srcObject")
    next_frame(page)
    press(page, "Freeze")
    expect(page.get_by_alt_text("The image in question")).to_be_visible()
    assert not stream.evaluate("stream => stream.active")
    button(page, "Teach this image as mug").dblclick()
    says(page, "Taught 1 image as “mug”")
    settle(page)
    assert empty.classes()["mug"] == before + 1


def test_nothing_that_is_dropped_is_lost_or_misfiled(empty, visit, tmp_path):
    tulips = tmp_path / "tulips"
    write_photos(tulips, "red", "pink", numbers=range(2))
    (tulips / "red").rename(tulips / "2023")
    (tulips / "pink").rename(tulips / "2024")
    page = visit()
    drop(page, page.locator(".importer"), tulips)
    press(page, "Teach all as “tulips”")
    says(page, "Taught 4 images as “tulips”")

    mixed = write_photos(tmp_path, "green", numbers=range(2)) / "green"
    (mixed / "more.zip").write_bytes(zipped({"a.png": png("green", 5)}))
    choose(page, page, "Choose a folder", mixed)
    says(page, "Taught 3 images, added 1 class (green)")

    for colour in ("blue", "yellow"):
        (tmp_path / f"{colour}.zip").write_bytes(zipped({"a.png": png(colour)}))
    (loose := tmp_path / "loose.png").write_bytes(png("green", 7))
    drop(page, page.locator(".importer"), tmp_path / "blue.zip", tmp_path / "yellow.zip", loose)
    name_class(page, "gre")
    says(page, "Taught 1 image as “green”")

    archive = zipped({"all/ひまわり/0.png": png("yellow", 1), "all/blue/5.png": png("blue", 5)})
    choose(page, page, "Choose a zip", upload("all.zip", archive))
    press(page, "Teach 2 classes")
    says(page, "added 1 class")
    loose.write_bytes(png("blue", 7))
    drop(page, card(page, "blue"), loose)
    says(page, "Taught 1 image as “blue”")
    expected = {"tulips": 4, "green": 4, "blue": 3, "yellow": 1, "ひまわり": 1}
    assert shown_classes(page) == empty.classes() == expected


def test_bad_files_are_named_and_a_later_success_leaves_that_on_show(shop, visit):
    page = visit()
    letter = upload("letter.docx", zipped({"word/document.xml": "<x/>"}))
    choose(page, card(page, "red"), "Add images", [letter, *photos("red", 6)])
    says(page, "letter.docx")
    choose(page, card(page, "red"), "Add images", upload("lone.png", b"no image"))
    says(page, "lone.png")
    choose(page, page, "Choose a zip", upload("cut.zip", zipped({"a/b.png": png("red")})[:60]))
    says(page, "cut.zip")
    choose(page, card(page, "green"), "Add images", photos("green", 6))
    says(page, "Taught 1 image as “green”")
    for name in ("letter.docx", "lone.png", "cut.zip"):
        expect(message(page, name)).to_be_visible()
    expect(page.locator("#toasts")).not_to_contain_text("/learn")
    assert shop.classes() == {"red": 7, "green": 7}


def test_a_class_is_renamed_or_removed_whole_during_its_first_lesson(empty, visit):
    page = visit()
    lessons = Held(page, "**/learn?*")
    choose(page, card(page, "Class 1"), "Add images", photos("red", 0, 1))
    says(page, "Learning")
    rename(page, "Class 1", "mug")
    choose(page, card(page, "Class 1"), "Add images", photos("red", 2))
    lessons.release()
    expect(card(page, "mug")).to_contain_text("3 images")
    assert empty.classes() == {"mug": 3}

    rename(page, "Class 2", "cup")
    lessons = Held(page, "**/learn?*")
    choose(page, card(page, "cup"), "Add images", photos("green", 0))
    says(page, "Learning “cup”")
    remove_class(page, "cup")
    lessons.release()
    says(page, "Removed")
    assert empty.classes() == {"mug": 3}


def test_empty_classes_last_and_joining_is_a_question(shop, visit):
    page = visit()
    press(page, "Add a class")
    expect(card(page, "Class 3").get_by_label("Class name")).to_be_focused()
    page.keyboard.type("blue\n")
    expect(card(page, "blue")).to_be_visible()
    assert shown_classes(visit()) == {"green": 6, "red": 6, "blue": 0}

    page.bring_to_front()
    rename(page, "red", "green")
    press(dialog(page), "Cancel")
    expect(card(page, "red").get_by_label("Class name")).to_have_value("red")
    rename(page, "red", "green")
    press(dialog(page), "Join")
    assert shown_classes(page) == {"green": 12, "blue": 0}


def test_a_class_s_images_are_enlarged_moved_and_removed(shop, visit):
    page = visit()
    press(page, "See all images of red")
    press(page, "Enlarge red2.png")
    expect(page.locator(".enlarged")).not_to_have_js_property("naturalWidth", 0)
    page.keyboard.press("Escape")
    tile(page, "red2.png").check()
    press(page, "Remove")
    expect(page.get_by_role("checkbox")).to_have_count(5)
    press(page, "Undo")
    settle(page)  # the dialog moves when its "Working" goes
    tile(page, "red2.png").check()
    press(page, "Move to…")
    press(dialog(page), "green")
    expect(page.get_by_role("checkbox")).to_have_count(5)
    assert shop.classes() == {"red": 5, "green": 7}


def test_a_slip_is_no_crop_and_a_taught_model_asks_whether_the_camera_moved(shop, visit):
    page = visit()
    press(page, "Crop")
    drag(page, (0.5, 0.5), (0.503, 0.503))
    expect(button(page, "Save crop")).to_be_disabled()
    drag(page, (0.75, 0.5), (0.25, -0.1))
    press(page, "Save crop")
    expect(dialog(page)).to_contain_text("Did the camera move?")
    assert shop.ok("GET", "/info")["settings"].get("data.crop") is None
    press(page, "Yes, keep the images")
    settle(page)
    crop = shop.ok("GET", "/info")["settings"]["data.crop"]
    assert crop == pytest.approx([0.25, 0, 0.75, 0.5], abs=0.01)
    assert shop.classes() == {"red": 6, "green": 6}

    press(page, "Change crop")
    press(page, "Clear")
    press(page, "No, read them again")
    says(page, "no file to read again")
    press(page, "Change crop")
    press(page, "Clear")
    press(page, "No, remove them")
    settle(page)
    assert shop.classes() == {}
    press(page, "Undo")
    assert shown_classes(page) == {"red": 6, "green": 6}


def test_a_crop_in_pixels_is_drawn_where_it_is(server, visit):
    server.start({"data.crop": [8, 16, 24, 32]}).teach("red")
    page = visit("try")
    choose(page, page, "Open an image", upload("wide.png", png("red", 9, (1600, 64))))
    expect(page.locator(".box")).to_have_attribute("style", "inset: 25% 98.5% 50% 0.5%;")
    go_to(page, "Teach")
    press(page, "Change crop")
    choose(page, page, "Open an image", photos("red", 0))
    expect(page.get_by_label("Left %")).to_have_value("25")
