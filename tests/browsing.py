"""What a user does on the page, in Playwright's terms."""

from playwright.sync_api import expect
from serving import png, until


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def card(page, name):
    return page.get_by_role("listitem", name=name, exact=True)


def dialog(page):
    return page.get_by_role("dialog").last


def tile(page, name):
    return page.get_by_role("checkbox", name=name, exact=True)


def go_to(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(screen)


def message(page, text):
    return page.locator("#toasts .toast").filter(has_text=text)


def says(page, text):
    expect(message(page, text).first).to_be_visible()


def settle(page):
    """Waits for the changes that are under way."""
    expect(page.locator(".working")).to_have_count(0)


def look_again(page):
    """Coming back to a window makes the page ask at once, so that no test waits for its timer."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def shown_classes(page):
    settle(page)
    script = """cards => cards.map((card) =>
        [card.ariaLabel, parseInt(card.querySelector(".count").textContent)])"""
    return dict(page.locator(".class-card").evaluate_all(script))


def rename(page, old, new):
    card(page, old).get_by_label("Class name").fill(new)
    page.keyboard.press("Enter")


def remove_class(page, name):
    press(card(page, name), "Remove this class")
    press(dialog(page), "Remove")


def name_class(page, name):
    dialog(page).get_by_label("Class name").fill(name)
    page.keyboard.press("Enter")


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def photos(colour, *numbers):
    return [upload(f"{colour}{number}.png", png(colour, number)) for number in numbers]


def choose(page, scope, name, files):
    with page.expect_file_chooser() as chooser:
        press(scope, name)
    chooser.value.set_files(files)


def turn_camera_on(page):
    """The camera takes its time to start, and on a phone it then moves the cards."""
    press(page, "Turn the camera on")
    next_frame(page)


def next_frame(page):
    """The first frame may be one that was on show already, so it waits for two."""
    script = """(video) => new Promise((resolve, reject) => {
        video.requestVideoFrameCallback(() => video.requestVideoFrameCallback(resolve));
        setTimeout(reject, 60_000, "The camera gives no frame.");
    })"""
    page.locator("video").evaluate(script)


def record(page, name, frames=2):
    card(page, name).get_by_role("button", name="Hold to record").hover()
    page.mouse.down()
    expect(page.locator(".fresh").nth(frames - 1)).to_be_attached()
    page.mouse.up()


def drop(page, target, *paths):
    """Real files and folders, as the operating system would hand them over."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})


def drag(page, start, end):
    """Between two points of the picture in a dialog, given as fractions."""
    box = page.locator(".drawable").bounding_box()
    page.mouse.move(box["x"] + start[0] * box["width"], box["y"] + start[1] * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + end[0] * box["width"], box["y"] + end[1] * box["height"])
    page.mouse.up()


def slow_double_click(page, target, between):
    """The second click comes after `between()`, when something else may be under the pointer."""
    target.click()
    between()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


class Held:
    """Holds the page's requests to an address back, until it is released."""

    def __init__(self, page, pattern):
        self._page, self._routes, self._is_holding = page, [], True
        page.route(pattern, self._hold)

    def _hold(self, route):
        if self._is_holding:
            self._routes.append(route)
        else:
            route.continue_()

    def wait(self):
        """Until a request is held. Playwright takes in events only during its own calls."""
        until(lambda: self._page.title() and self._routes)

    def release(self):
        self._is_holding = False
        for route in self._routes:
            route.continue_()


def out_of_date(page):
    """The page asks for one status at a time, so once one is held, no other is on its way."""
    status = Held(page, "**/status")
    look_again(page)
    status.wait()
    return status
