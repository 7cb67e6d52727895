import random

import pytest
from browsing import (
    Held,
    button,
    card,
    choose,
    dialog,
    go_to,
    look_again,
    message,
    name_class,
    out_of_date,
    photos,
    press,
    remove_class,
    rename,
    says,
    settle,
    shown_classes,
    slow_double_click,
    tile,
)
from playwright.sync_api import expect

from everlearn import Classifier


def test_a_removed_class_is_restored_after_a_restart_and_erased_only_after_a_question(shop, visit):
    page = visit()
    press(card(page, "red"), "Remove this class")
    press(dialog(page), "Cancel")
    remove_class(page, "green")
    settle(page)
    assert shop.classes() == {"red": 6}
    shop.start().teach("blue")
    page.reload()
    go_to(page, "History")
    press(page, "Restore")
    settle(page)
    assert shop.classes() == {"red": 6, "green": 6, "blue": 6}
    assert [each["lesson"] for each in shop.ok("GET", "/history")] == [1, 2, 3]

    press(page, "Take back lesson 1")
    expect(button(page, "Restore")).to_be_enabled()
    expect(button(page.get_by_role("main"), "Undo")).to_have_count(1)
    press(page, "Erase for good…")
    assert shop.ok("GET", "/info")["removed"] == 6
    press(dialog(page), "Erase for good")
    settle(page)
    assert shop.ok("GET", "/info")["removed"] == 0
    assert shop.classes() == {"green": 6, "blue": 6}


def test_taking_back_a_lesson_says_which_images_stay(shop, visit):
    shop.teach("red", numbers=range(4, 8))
    page = visit("history")
    press(page, "Take back lesson 1")
    says(page, "also taught in lesson 3")
    assert shop.classes() == {"red": 4, "green": 6}


def test_ctrl_z_waits_for_no_lesson_and_works_after_a_reload(shop, visit):
    page = visit()
    lessons = Held(page, "**/learn?*")
    choose(page, card(page, "green"), "Add images", photos("red", 0))
    says(page, "Learning")
    page.keyboard.press("Control+z")
    says(page, "Nothing was undone")
    lessons.release()
    assert shown_classes(page) == {"red": 5, "green": 7}

    page.reload()
    expect(card(page, "red")).to_be_visible()
    page.keyboard.press("Control+z")
    assert shown_classes(page) == shop.classes() == {"red": 6, "green": 6}
    page.keyboard.press("Control+Shift+z")
    assert shown_classes(page) == shop.classes() == {"red": 5, "green": 7}

    choose(page, card(page, "red"), "Add images", photos("red", 1))
    says(page, "Nothing was new")
    press(message(page, "Nothing was new"), "Undo")  # that lesson, and not the one before it
    assert shown_classes(page) == shop.classes() == {"red": 5, "green": 7}


def test_quick_presses_of_ctrl_z_all_count_until_one_fails(shop, visit):
    shop.teach("blue")
    page = visit()
    undos = Held(page, "**/undo")
    for keys in ("Control+z", "Control+z", "Control+z", "Control+Shift+z"):
        page.keyboard.press(keys)
    undos.release()
    settle(page)
    assert shop.classes() == {"red": 6}

    status = out_of_date(page)
    shop.teach("pink")
    for _ in range(2):
        page.keyboard.press("Control+z")
    status.release()
    says(page, "the step before failed")
    assert shown_classes(page) == shop.classes() == {"red": 6, "pink": 6}


def test_a_double_click_acts_once(shop, visit):
    shop.teach("blue")
    shop.teach("pink")
    page = visit("history")
    slow_double_click(page, page.locator("#undo"), lambda: settle(page))
    settle(page)
    assert shop.classes() == {"red": 6, "green": 6, "blue": 6}
    button(page.get_by_role("main"), "Undo").dblclick()
    settle(page)
    assert shop.classes() == {"red": 6, "green": 6}

    for name in ("first", "second"):
        shop.ok("POST", "/classes", json={"name": name})
    go_to(page, "Teach")
    look_again(page)
    expect(card(page, "second")).to_be_visible()
    slow_double_click(page, button(card(page, "first"), "Remove this class"), lambda: settle(page))
    assert shown_classes(page) == {"red": 6, "green": 6, "second": 0}


def test_a_double_tap_acts_once_though_a_phone_counts_two_first_clicks(shop, visit):
    taps = """() => {
        const tap = () => [
            new PointerEvent("pointerdown", { pointerType: "touch" }),
            new MouseEvent("click", { detail: 1, bubbles: true }),
        ];
        return [tap(), tap()];
    }"""
    page = visit()
    events = page.evaluate_handle(taps)
    for number in range(2):
        send = f"(button, taps) => taps[{number}].forEach((each) => button.dispatchEvent(each))"
        page.locator("#undo").evaluate(send, events)
        settle(page)
    assert shop.classes() == {"red": 6}


def test_a_tab_that_is_out_of_date_undoes_nothing_that_it_has_not_shown(shop, visit):
    stale, other = visit(), visit()
    status = out_of_date(stale)
    choose(other, card(other, "red"), "Add images", photos("red", 6))
    says(other, "Taught 1 image")
    with stale.expect_response("**/undo") as response:
        stale.keyboard.press("Control+z")
    assert response.value.status == 409
    status.release()
    says(stale, "changed elsewhere")
    assert shown_classes(stale) == shop.classes() == {"red": 7, "green": 6}


class Walk:
    """A user who acts at random. `expected` is each image's class, worked out independently."""

    def __init__(self, page, server, seed):
        self.page, self.server, self.draws = page, server, random.Random(seed)
        self.expected = self.in_file()
        self.earlier, self.later, self.number = [], [], 100

    def in_file(self):
        return {each.path: each.label for each in Classifier.load(self.server.path).samples()}

    def fresh_number(self):
        self.number += 1
        return self.number

    def two_classes(self):
        return self.draws.sample(sorted(set(self.expected.values())), 2)

    def images_of(self, label):
        return sorted(name for name in self.expected if self.expected[name] == label)

    def becomes(self, labels):
        self.earlier.append(self.expected)
        self.later.clear()
        self.expected = {name: label for name, label in (self.expected | labels).items() if label}

    def add(self):
        label, number = self.two_classes()[0], self.fresh_number()
        choose(self.page, card(self.page, label), "Add images", photos("red", number))
        says(self.page, "Taught 1 image")
        self.becomes({f"red{number}.png": label})

    def correct(self):
        old, new = self.two_classes()
        name = self.draws.choice(self.images_of(old))
        colour = name.removesuffix(".png").rstrip("0123456789")
        again = photos(colour, int(name[len(colour) : -4]))
        choose(self.page, card(self.page, new), "Add images", again)
        says(self.page, "Moved 1 image")
        self.becomes({name: new})

    def rename(self):
        old, new = self.two_classes()[0], f"name {self.fresh_number()}"
        rename(self.page, old, new)
        self.becomes(dict.fromkeys(self.images_of(old), new))

    def join(self):
        old, new = self.two_classes()
        rename(self.page, old, new)
        press(dialog(self.page), "Join")
        self.becomes(dict.fromkeys(self.images_of(old), new))

    def remove(self):
        label = self.two_classes()[0]
        remove_class(self.page, label)
        self.becomes(dict.fromkeys(self.images_of(label)))

    def remove_image(self):
        label = self.two_classes()[0]
        name = self.draws.choice(self.images_of(label))
        press(self.page, f"See all images of {label}")
        tile(self.page, name).check()
        press(self.page, "Remove")
        self.page.keyboard.press("Escape")
        expect(self.page.locator("dialog")).to_have_count(0)
        self.becomes({name: None})

    def review(self):
        number = self.fresh_number()
        name, label = f"pink{number}.png", f"new {number}"
        self.server.ask("pink", number, name=name, unknown_threshold=1)
        self.page.goto(f"{self.server.url}/#review")
        self.page.reload()
        tile(self.page, name).press("l")
        name_class(self.page, label)
        go_to(self.page, "Teach")
        self.becomes({name: label})

    def undo(self):
        if self.earlier:
            self.page.keyboard.press("Control+z")
            self.later.append(self.expected)
            self.expected = self.earlier.pop()

    def redo(self):
        if self.later:
            self.page.locator("#redo").click()
            self.earlier.append(self.expected)
            self.expected = self.later.pop()

    def step(self):
        edits = [self.add, self.correct, self.rename, self.join, self.remove, self.remove_image]
        if len(set(self.expected.values())) < 2:
            edits = []
        self.draws.choice([*edits, self.review, *[self.undo] * 3, *[self.redo] * 2])()

    def check(self):
        shown = {name: count for name, count in shown_classes(self.page).items() if count}
        assert self.in_file() == self.expected
        assert shown == {label: len(self.images_of(label)) for label in self.expected.values()}
        for close in button(self.page, "Close this message").all()[::-1]:
            close.dispatch_event("click")


@pytest.mark.parametrize("seed", range(2))
def test_random_actions_and_undos_leave_the_model_that_the_page_shows(empty, visit, seed):
    for colour in ("red", "green", "blue", "yellow"):
        empty.teach(colour, numbers=range(3))
    walk = Walk(visit(), empty, seed)
    first = walk.expected
    for step in range(14):
        if step == 7:
            empty.start()
        walk.step()
        walk.check()
    while walk.earlier:
        walk.undo()
        walk.check()
    assert walk.in_file() == first
