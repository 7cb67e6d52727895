import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from made_up_runs import AWKWARD, write_awkward_sweep, write_run

import everlearn
from everlearn.reports import page as page_module

PROBE = """<script>addEventListener("load", () => {
  const table = document.querySelector("table");
  const sortedBy = (column) => {
    table.tHead.rows[0].cells[column].querySelector("button").click();
    return [...table.tBodies[0].rows].map((row) => Number(row.dataset.row));
  };
  document.querySelectorAll(".legend button")[1].click();
  const marks = [...document.querySelectorAll("svg [data-row]")];
  const bright = marks.filter((mark) => getComputedStyle(mark).opacity === "1");
  document.body.style.width = "360px";
  document.body.textContent = JSON.stringify({
    orders: [sortedBy(2), sortedBy(2), sortedBy(3)],
    bright: [...new Set(bright.map((mark) => mark.dataset.row))],
    overflow: document.body.scrollWidth > 360,
    requests: performance.getEntriesByType("resource").map((entry) => entry.name),
  });
})</script>"""


class Contents(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.add(data)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = write_awkward_sweep(tmp_path_factory.mktemp("sweep"))
    everlearn.report(folder, out=folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def test_names_stay_text(page):
    contents = Contents(page)
    assert {*AWKWARD, "</title><b>", "</script>", "[1] 5% <i>"} <= contents.texts
    assert "b" not in contents.tags
    assert contents.tags.count("script") == 1


def test_the_page_has_its_plots_and_refers_only_to_itself(page):
    contents = Contents(page)
    assert contents.tags.count("svg") == 7
    ids = [value for name, value in contents.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    links = [value for name, value in contents.attributes if name.endswith(("href", "src"))]
    links += re.findall(r"url\((.*?)\)", page)
    assert all(link.startswith("data:") or link.removeprefix("#") in ids for link in links)


def test_a_page_past_its_limit_keeps_every_table_and_says_what_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setitem(page_module._LIMITS, "comparisons", 0)
    for source in "ab":
        write_run(tmp_path / source, settings={"data.source": source})
    everlearn.report(tmp_path, out=tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (text.count("<table"), text.count("<svg"), text.count("page light: 2")) == (2, 0, 2)


def test_in_a_browser_it_sorts_and_highlights_with_no_error_or_request(page, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    (file := tmp_path / "probe.html").write_text(page + PROBE, encoding="utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom "
        "--window-size=500,800"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags.split(), *as_root, f"--user-data-dir={tmp_path}", file.as_uri()]
    done = subprocess.run(command, capture_output=True, errors="replace", timeout=300, check=True)
    assert "CONSOLE" not in done.stderr
    assert json.loads(html.unescape(re.search(r"<body[^>]*>(.*)</body>", done.stdout)[1])) == {
        "orders": [[4, 3, 2, 1], [1, 2, 3, 4], [1, 2, 3, 4]],
        "bright": ["2"],
        "overflow": False,
        "requests": [],
    }
