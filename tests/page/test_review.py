from browsing import (
    Held,
    button,
    choose,
    dialog,
    go_to,
    look_again,
    name_class,
    photos,
    press,
    rename,
    says,
    settle,
    slow_double_click,
    tile,
)
from playwright.sync_api import expect
from teaching import write_photos


def keep(server, colour, *numbers):
    for number in numbers:
        server.ask(colour, number, name=f"{colour}{number}.png", unknown_threshold=1)


def tiles(page):
    return page.locator(".group .selectable input")


def names(page):
    return tiles(page).evaluate_all("boxes => boxes.map((box) => box.ariaLabel)")


def labels(server):
    return {each["path"]: each["label"] for each in server.ok("GET", "/images")["images"]}


def test_images_of_several_groups_are_labelled_together_and_return_with_undo(seasoned, visit):
    keep(seasoned, "blue", 0, 1, 2)
    keep(seasoned, "yellow", 0, 1, 2)
    page = visit("review")
    expect(tiles(page)).to_have_count(6)
    assert page.locator(".group").count() > 1
    order = names(page)
    tile(page, order[1]).click()
    tile(page, order[4]).click(modifiers=["Shift"])
    expect(page.get_by_role("toolbar")).to_contain_text("4 selected")
    press(page.get_by_role("toolbar"), "Label as…")
    name_class(page, "other")
    says(page, "Taught 4 images as “other”")
    assert {name for name, label in labels(seasoned).items() if label == "other"} == {*order[1:5]}
    expect(page.get_by_role("region", name="Estimated accuracy")).to_contain_text("84 images")

    go_to(page, "History")
    press(page.get_by_role("main"), "Undo")
    go_to(page, "Review")
    expect(tiles(page)).to_have_count(6)
    page.locator(".group").get_by_label("Select the whole group").first.check()
    spared = page.locator(".selectable input:not(:checked)").count()
    press(page.get_by_role("toolbar"), "Dismiss")
    settle(page)
    assert seasoned.ok("GET", "/status")["review"]["images"] == spared
    page.reload()
    expect(tiles(page)).to_have_count(spared)
    page.keyboard.press("Control+z")  # the dismissal, and not the lesson before it
    expect(tiles(page)).to_have_count(6)
    assert seasoned.classes() == {"red": 40, "green": 40}


def test_the_keyboard_labels_faster_than_the_server_learns(seasoned, visit):
    keep(seasoned, "blue", 0, 1, 2)
    keep(seasoned, "yellow", 0, 1, 2)
    page = visit("review")
    expect(tiles(page)).to_have_count(6)
    order = names(page)
    lessons = Held(page, "**/review/label")
    for key in ("ArrowRight", "1", "Shift+ArrowRight", "2", "d", "Enter"):
        page.keyboard.press(key)
    expect(dialog(page).get_by_alt_text(order[4])).not_to_have_js_property("naturalWidth", 0)
    page.keyboard.press("1")
    expect(dialog(page).get_by_alt_text(order[5])).to_be_visible()
    page.keyboard.press("Escape")
    expect(tile(page, order[5])).to_be_focused()
    lessons.release()
    settle(page)
    taught = labels(seasoned)
    assert [taught.get(name) for name in order] == ["green", "red", "red", None, "green", None]
    assert names(page) == order[5:]


def test_a_double_click_dismisses_one_group(seasoned, visit):
    keep(seasoned, "blue", 0, 1, 2)
    keep(seasoned, "yellow", 0, 1, 2)
    page = visit("review")
    expect(tiles(page)).to_have_count(6)
    first = page.locator(".group").first.locator(".selectable").count()
    dismiss = button(page, "Dismiss").first
    slow_double_click(page, dismiss, lambda: (settle(page), expect(dismiss).to_be_enabled()))
    settle(page)
    assert seasoned.ok("GET", "/status")["review"]["images"] == 6 - first


def test_a_stale_answer_neither_revives_a_class_nor_reverses_a_correction(seasoned, visit):
    keep(seasoned, "red", 50)
    stale, other = visit("review"), visit("teach")
    expect(button(stale, "Yes, “red”")).to_be_enabled()
    status = Held(stale, "**/status")
    rename(other, "red", "rot")
    settle(other)
    press(stale, "Yes, “red”")
    status.release()
    says(stale, "renamed or removed")
    expect(button(stale, "Yes, “rot”")).to_be_enabled()

    status = Held(stale, "**/status")
    go_to(other, "Try")
    choose(other, other, "Open an image", photos("red", 50))
    press(other, "Teach this image as green")
    settle(other)
    press(stale, "Yes, “rot”")
    status.release()
    expect(stale.get_by_text("Nothing to review")).to_be_visible()
    assert seasoned.classes() == {"rot": 40, "green": 41}


def test_new_images_wait_for_a_click_and_the_queue_and_its_switch_last(seasoned, visit):
    keep(seasoned, "blue", 0)
    page = visit("review")
    expect(tiles(page)).to_have_count(1)
    keep(seasoned, "yellow", 0)
    look_again(page)
    expect(button(page, "Show the latest")).to_be_visible()
    assert names(page) == ["blue0.png"]

    seasoned.start()
    page.reload()
    expect(tiles(page)).to_have_count(2)
    page.get_by_role("switch").click()
    press(dialog(page), "Stop and erase them")
    settle(page)
    seasoned.start()
    page.reload()
    expect(page.get_by_text("The server keeps no images")).to_be_visible()


def test_a_pile_is_labelled_without_a_model_and_then_sorted(server, visit, tmp_path):
    write_photos(tmp_path / "pile", "red", "green", numbers=range(4))
    for path in list((tmp_path / "pile").glob("*/*")):
        path.rename(tmp_path / "pile" / f"{path.parent.name}{path.name}")
    server.start(inbox=tmp_path / "pile")
    page = visit()
    for colour in ("red", "green"):
        page.get_by_role("checkbox", name=f"{colour}shot").first.press("l")
        name_class(page, colour)
        says(page, f"as “{colour}”")
    press(page, "Sort the inbox…")
    press(dialog(page), "Sort")
    expect(page.get_by_role("region", name="Inbox")).to_contain_text("Sorted 8 images")
    (folder,) = (each for each in tmp_path.glob("pile?*") if each.is_dir())
    assert len(list(folder.glob("*/*.png"))) == 8
    assert len(list(folder.glob("red/red*"))) == len(list(folder.glob("red/*"))) > 0
