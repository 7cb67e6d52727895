import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up_runs import AWKWARD, ending_at, write_awkward_sweep, write_run
from matplotlib.figure import Figure
from PIL import Image

import everlearn
from everlearn.cli import main
from everlearn.experiments import demo
from everlearn.reports.plots import accuracy, catalogue, latent, tradeoffs
from everlearn.reports.plots.fonts import supply_fonts
from everlearn.reports.plots.routing import Routing
from everlearn.reports.report import read_comparison

NAMES = (
    "stream",
    "stability",
    "flops",
    "bytes",
    "forgetting",
    "matrices",
    "routing-1",
    "overlap-1",
)


def rows_of(folder):
    return read_comparison(folder).protocols[0].rows


def test_curves_and_matrices_average_the_seeds(tmp_path):
    write_run(tmp_path / "a", seed=0, matrix=[[90.0], [70.0, 80.0]])
    write_run(tmp_path / "b", seed=1, matrix=[[70.0], [50.0, 60.0]])
    (row,) = rows_of(tmp_path)
    assert {at: stat.mean for at, stat in accuracy.stream_curve(row, 0).items()} == {20: 80, 40: 65}
    assert {at: stat.mean for at, stat in accuracy.stream_curve(row, 1).items()} == {40: 70}
    np.testing.assert_array_equal(accuracy.mean_matrix(row), [[80, np.nan], [60, 70]])


def test_seeds_whose_tasks_end_at_different_images_keep_every_point(tmp_path):
    for seed, first in enumerate([10, 30]):
        curve = [{"images": first, "accuracy": [80.0]}, {"images": 40, "accuracy": [50.0, 70.0]}]
        write_run(tmp_path / str(seed), seed=seed, matrix=[[80.0], [50.0, 70.0]], curve=curve)
    assert list(accuracy.stream_curve(rows_of(tmp_path)[0], 0)) == [20, 40]


def test_the_frontier_skips_what_is_beaten_or_was_not_counted(tmp_path):
    for name, flops, score in [("a", 1, 50.0), ("b", 2, 40.0), ("c", 3, 60.0), ("d", 0, 70.0)]:
        write_run(tmp_path / name, name, matrix=ending_at(score), cost={"train_flops": flops})
    points = tradeoffs.pairs(rows_of(tmp_path), "train_flops", "acc")
    assert tradeoffs.frontier(points) == [(1, 50), (3, 60)]


def test_offline_runs_are_paired_only_with_their_online_twins(tmp_path):
    write_run(tmp_path / "online", matrix=ending_at(50.0))
    write_run(tmp_path / "offline", matrix=ending_at(80.0), settings={"scenario.epochs": 10})
    write_run(tmp_path / "other-method", "der", settings={"scenario.epochs": 10})
    write_run(tmp_path / "other-data", settings={"scenario.epochs": 10, "data.source": "x"})
    (plot,) = catalogue.across_protocols(read_comparison(tmp_path))
    learning, forgetting, _ = plot.draw().axes
    assert [bar.get_width() for bar in learning.patches] == [80, 90]
    assert [bar.get_width() for bar in forgetting.patches] == [45, 15]


def test_overlap_is_shared_blocks_over_blocks_used(tmp_path):
    paths = [[[1, 1, 0, 0]], [[1, 0.5, 0, 0]], [[0, 1, 1, 0]], None]
    write_run(tmp_path, matrix=[[90.0], [70.0, 80.0]], routing=paths)
    routing = Routing.of(rows_of(tmp_path)[0].runs[0])
    expected = [[1, 0.75, 1 / 3], [0.75, 1, 1 / 6], [1 / 3, 1 / 6, 1]]
    np.testing.assert_allclose(routing.overlap(), expected)
    assert routing.findings(first_task=0).startswith(
        "Mean overlap of two classes: 75% within a task, 25% between tasks. "
        "Closest: c0 and c1 (75%)"
    )
    assert routing.findings(first_task=1) == ""


def test_tsne_keeps_clusters_apart_and_maps_are_turned_to_match():
    noise = np.random.default_rng(0).normal(size=(24, 5))
    points = latent.aligned(latent.project(noise + np.repeat([0, 30], 12)[:, None]), None)
    distances = np.linalg.norm(points - points[:, None], axis=2) + 1e9 * np.eye(24)
    assert (distances.argmin(1) // 12).tolist() == [0] * 12 + [1] * 12
    turned = points @ np.array([[0, 1], [-1, 0]]) + 5
    np.testing.assert_allclose(latent.aligned(turned, points), points, atol=1e-3)
    assert not latent.project(np.ones((5, 3))).any()


def test_svg_gives_a_sheet_and_a_file_for_each_plot_with_names_as_text(tmp_path):
    everlearn.report(write_awkward_sweep(tmp_path / "runs"), out=tmp_path / "plots.svg")
    files = {path.stem: ElementTree.parse(path) for path in tmp_path.glob("*.svg")}
    assert set(files) == {"plots", *(f"plots-{name}" for name in NAMES)}
    for name in ("plots", "plots-routing-1"):
        assert set(AWKWARD) <= {part.text for part in files[name].findall(".//{*}text")}


def test_pdf_has_a_page_for_each_plot_even_of_a_bare_run(tmp_path):
    write_run(tmp_path, "50% $off_$", matrix=[[50.0]], cost={}, data={})
    everlearn.report(tmp_path, out=tmp_path / "p.pdf")
    assert {path.stem for path in tmp_path.glob("*.pdf")} == {"p", "p-stream", "p-matrices"}
    if shutil.which("pdftotext"):
        text = subprocess.check_output(["pdftotext", tmp_path / "p.pdf", "-"]).decode()
        assert (text.count("\f"), text.count("50% $off_$")) == (2, 2)


def test_a_character_outside_the_default_font_gets_another_or_is_reported():
    figure = Figure()
    text = figure.text(0, 0, "é \u210a \U0010fffd")  # matplotlib's STIX has the second
    assert supply_fonts(figure) == {"\U0010fffd"}
    assert len(text.get_fontfamily()) > 1


def test_the_demo_ends_with_a_table_a_picture_and_the_page(tmp_path, monkeypatch, capsys):
    def made_up(preset, method, out, **_):
        write_run(out, method)

    monkeypatch.setattr(demo, "run", made_up)
    write_run(tmp_path / "someone-else's", "stranger")
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    assert all(method in output for method in demo.METHODS)
    assert "stranger" not in output
    assert output.strip().endswith(str(tmp_path / "report.html"))
    assert "What each method forgot" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert Image.open(tmp_path / "forgetting.png").format == "PNG"
