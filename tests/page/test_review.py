from browsing import (
    Held,
    button,
    choose,
    dialog,
    go_to,
    look_again,
    name_class,
    out_of_date,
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

# The next timer is that of the key, and it runs out only at `rest()`.
STOP_THE_REST = """() => addEventListener("keydown", () => {
    const original = setTimeout;
    window.setTimeout = (action) => {
        window.setTimeout = original;
        window.rest = action;
    };
}, { capture: true, once: true })"""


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


def test_a_number_keeps_its_class_over_a_reload_and_a_removal(seasoned, visit):
    keep(seasoned, "pink", 0, 1)
    page = visit("review")
    tile(page, "pink0.png").press("l")
    name_class(page, "apple")
    settle(page)
    seasoned.ok("POST", "/remove", json={"classes": ["green"]})
    page.reload()
    expect(tiles(page)).to_have_count(1)
    page.keyboard.press("ArrowRight")
    keys = page.get_by_role("list", name="Class keys").get_by_role("listitem")
    expect(keys).to_have_text(["2red", "3apple"])
    for key in "13":
        page.keyboard.press(key)
    settle(page)
    assert seasoned.classes() == {"red": 40, "apple": 2}


def test_images_are_regrouped_only_when_the_keys_rest(seasoned, visit):
    def reverse(route):
        groups = seasoned.ok("GET", "/review")
        images = {image["name"]: image for group in groups for image in group["images"]}
        route.fulfill(json=[groups[0] | {"images": [images[name] for name in order[:0:-1]]}])

    keep(seasoned, "blue", 0, 1, 2, 3)
    page = visit("review")
    expect(tiles(page)).to_have_count(4)
    order = names(page)
    page.route("**/review", reverse)
    page.evaluate(STOP_THE_REST)
    with page.expect_response("**/review") as regrouped:
        tile(page, order[0]).press("1")
    regrouped.value.finished()
    settle(page)
    assert names(page) == order[1:]
    page.evaluate("rest()")
    expect(tiles(page).first).to_have_accessible_name(order[3])
    expect(tile(page, order[1])).to_be_focused()


def test_ctrl_z_just_after_a_wrong_key_takes_that_label_back(seasoned, visit):
    keep(seasoned, "blue", 0)
    page = visit("review")
    lessons = Held(page, "**/review/label")
    tile(page, "blue0.png").press("1")
    page.keyboard.press("Control+z")
    lessons.release()
    says(page, "Undone")
    expect(tile(page, "blue0.png")).to_be_visible()
    assert seasoned.classes() == {"red": 40, "green": 40}


def test_labels_outlast_a_restart_of_the_server(seasoned, visit):
    keep(seasoned, "blue", 0, 1, 2)
    page = visit("review")
    expect(tiles(page)).to_have_count(3)
    order = names(page)
    seasoned.stop()
    with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        for key in ("ArrowRight", "1", "d", "2"):
            page.keyboard.press(key)
    seasoned.start()
    look_again(page)
    settle(page)
    assert [labels(seasoned).get(name) for name in order] == ["green", None, "red"]
    assert seasoned.kept() == {}


def test_enter_does_not_guess_at_a_name_that_only_resembles_a_class(seasoned, visit):
    for name in ("unripe", "size 1"):
        seasoned.ok("POST", "/classes", json={"name": name})
    keep(seasoned, "blue", 0)
    page = visit("review")
    tile(page, "blue0.png").press("l")
    choices, marked = page.locator(".choices button"), page.locator(".choices [aria-current]")
    for typed, meant in (("gre", "green"), ("size 2", "New class “size 2”"), ("rod", "New")):
        page.get_by_label("Class name").fill(typed)
        expect(marked).to_contain_text(meant)
    for typed in ("ripe", "gren", "grene", "greeen", "Grean"):
        name_class(page, typed)
        similar = "unripe" if typed == "ripe" else "green"
        expect(choices).to_have_text([similar, f"New class “{typed}”"])
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    says(page, "Taught 1 image as “green”")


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


def test_a_double_click_leaves_the_keyboard_in_the_dialog_that_it_opened(seasoned, visit):
    keep(seasoned, "blue", 0)
    page = visit("review")
    field = dialog(page).get_by_label("Class name")
    slow_double_click(page, button(page, "Label as…"), lambda: expect(field).to_be_focused())
    page.keyboard.type("blue")
    expect(field).to_have_value("blue")


def test_a_click_at_the_end_of_the_page_counts_after_the_keys_were_used(seasoned, visit):
    keep(seasoned, "blue", 0, 1, 2)
    page = visit("review")
    page.set_viewport_size({"width": 1280, "height": 520})
    expect(tiles(page)).to_have_count(3)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("d")
    says(page, "Dismissed 1 image")
    dismiss = button(page, "Dismiss").last
    expect(dismiss).to_be_enabled()
    expect(page.get_by_role("list", name="Class keys")).to_be_visible()
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    dismiss.click(delay=200)  # the press hides the keys, and so lowers the dock
    expect(tiles(page)).not_to_have_count(2)


def test_a_stale_answer_neither_revives_a_class_nor_reverses_a_correction(seasoned, visit):
    keep(seasoned, "red", 50)
    stale, other = visit("review"), visit("teach")
    expect(button(stale, "Yes, “red”")).to_be_enabled()
    status = out_of_date(stale)
    rename(other, "red", "rot")
    settle(other)
    press(stale, "Yes, “red”")
    status.release()
    says(stale, "renamed or removed")
    expect(button(stale, "Yes, “rot”")).to_be_enabled()

    status = out_of_date(stale)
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
    (tmp_path / "pile" / "cut.png").write_bytes(b"no")
    server.start(inbox=tmp_path / "pile")
    page = visit()
    for colour in ("red", "green"):
        page.get_by_role("checkbox", name=f"{colour}shot").first.press("l")
        name_class(page, colour)
        says(page, f"as “{colour}”")
    press(page, "Sort the inbox…")
    press(dialog(page), "Sort")
    expect(page.get_by_role("region", name="Inbox")).to_contain_text("Sorted 8 images")
    expect(page.get_by_role("region", name="Inbox")).to_contain_text("1 file not copied: cut.png")
    (folder,) = (each for each in tmp_path.glob("pile?*") if each.is_dir())
    assert len(list(folder.glob("*/*.png"))) == 8
    assert len(list(folder.glob("red/red*"))) == len(list(folder.glob("red/*"))) > 0
