import pytest
from browsing import button, dialog, drag, go_to, name_class, press, record, says, settle, tile
from playwright.sync_api import expect
from serving import png, until

from everlearn.live.watching import Watch


@pytest.fixture
def show(server, tmp_path):
    """Starts a server whose camera "yard" is a folder, and returns a way to change its picture."""
    (folder := tmp_path / "yard").mkdir()

    def show(colour, number):
        (arriving := tmp_path / "arriving").write_bytes(png(colour, number, (96, 64)))
        arriving.rename(folder / f"{number}.png")

    server.start(watch=Watch([f"yard={folder}"], hold=0, replay=True))
    show("red", 0)
    until(lambda: server.ok("GET", "/cameras")[0]["width"])
    return show


def test_a_region_is_drawn_taught_where_it_is_and_followed(server, show, visit):
    page = visit("cameras")
    expect(page.get_by_alt_text("The camera yard")).to_have_js_property("naturalWidth", 96)
    press(page, "Add a region")
    page.get_by_label("Name").fill("door")
    drag(page, (0.5, 0.2), (0.9, 0.8))
    press(page, "Save region")
    door = page.get_by_role("listitem", name="door")
    expect(door).to_be_visible()
    (region,) = server.ok("GET", "/cameras")[0]["regions"]
    assert region["box"] == pytest.approx([0.5, 0.2, 0.9, 0.8], abs=0.01)

    press(door, "Teach…")
    name_class(page, "closed")
    expect(door.locator(".state")).to_have_text("closed")
    before = server.get("/cameras/yard/picture").content
    show("green", 1)
    until(lambda: server.get("/cameras/yard/picture").content != before)
    go_to(page, "Teach")
    page.get_by_label("Choose a camera").select_option(label="yard · door")
    record(page, "Class 2", frames=1)
    says(page, "as “Class 2”")
    go_to(page, "Try")
    expect(page.locator(".verdict strong")).to_have_text("Class 2")

    go_to(page, "Cameras")
    expect(door.locator(".state")).to_have_text("Class 2")
    expect(page.locator(".events > li").first).to_contain_text("Class 2")
    press(door, "Remove this region")
    press(dialog(page), "Remove")
    expect(page.get_by_role("listitem", name="Whole picture")).to_be_visible()
    assert server.classes() == {"closed": 1, "Class 2": 1}


def test_one_undo_takes_back_a_label_for_images_of_several_regions(seasoned, visit):
    for name, crop in (("left", "0,0,0.5,1"), ("right", "0.5,0,1,1")):
        seasoned.ask("blue", name=name, crop=crop, unknown_threshold=1)
    page = visit("review")
    expect(tile(page, "left")).to_be_visible()
    press(page, "Select all")
    press(page, "Label as red")
    says(page, "Taught 2 images")
    press(page, "Undo")
    expect(button(page, "Redo")).to_be_enabled()
    assert seasoned.classes()["red"] == 40
    press(page, "Redo")
    settle(page)
    assert seasoned.classes()["red"] == 42
