import numpy as np
import pytest
from parts import part, pin
from PIL import Image, ImageDraw

from everlearn.encoders.close_up import lay_out
from everlearn.encoders.graph import Graph
from everlearn.encoders.patches import Patches, detail_inputs, in_patches
from everlearn.encoders.session import Session


@pytest.fixture(scope="module")
def laid_out():
    """Gives the main grid as one picture, the other patches, and the cells that each marks."""
    graph = Graph("test")
    layout = lay_out(*detail_inputs(graph), 64)
    graph.output("pixels", layout.pixels, [1, 3, "length", 14])
    graph.output("grids", graph.concat(layout.grids, 0), [6], np.int64)
    graph.output("covers", layout.covers, ["rows", "columns", "patches"], bool)
    graph.output("is_read", layout.is_read, ["places"], bool)
    session = Session(graph.model().SerializeToString())

    def run(image):
        """A patch that is not read is grey and marks nothing."""
        detail = (each[None].astype("f") for each in in_patches(image, 224))
        pixels, grids, marks, is_read = session.run(*detail)
        (columns, rows), tiles = grids[:2], grids[:2].prod()
        if not is_read[:tiles].any():
            (columns, rows), is_read = grids[2:4], is_read[tiles:]
        count = rows * columns
        is_listed = is_read | (np.arange(len(is_read)) < count)
        patches = np.full((3, is_listed.sum(), 14, 14), 128, "f")
        covers = np.zeros((*marks.shape[:2], is_listed.sum()), bool)
        patches[:, is_read[is_listed]] = pixels.reshape(3, -1, 14, 14)
        covers[..., is_read[is_listed]] = marks
        picture = patches[:, :count].reshape(3, rows, columns, 14, 14).transpose(1, 3, 2, 4, 0)
        return picture.reshape(14 * rows, 14 * columns, 3), patches[:, count:], covers

    return run


def disc():
    image = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(image).ellipse([70, 70, 150, 150], "black")
    return image


def hair():
    image = Image.new("RGB", (224, 224), "white")
    image.paste("black", (80, 100, 140, 102))
    return image


@pytest.mark.parametrize(
    "image",
    [part("moss", 0, size=(200, 90)), Image.new("RGB", (64, 64), "grey"), disc(), hair()],
    ids=["texture", "blank", "round", "tiny"],
)
def test_other_images_are_tiled(laid_out, image):
    picture, others, covers = laid_out(image)
    assert np.array_equal(picture, in_patches(image, 224).tiled.transpose(1, 2, 0))
    assert others.size == 0
    assert np.array_equal(covers.reshape(-1, covers.shape[2]), np.eye(covers.shape[2]))


@pytest.mark.parametrize("angle", range(0, 360, 40))
def test_a_long_part_is_turned_upright_and_enlarged(laid_out, angle):
    picture, _, _ = laid_out(pin(0, angle))
    head = np.argwhere(picture[..., 0] - picture[..., 2] > 40)
    shank = np.argwhere(picture[..., 2] - picture[..., 0] > 40)
    # The box is (160 + 22) x (48 + 22) of 224 x 224 pixels, so the zoom is nearly 2.
    assert np.ptp(head, axis=0) == pytest.approx([96, 40], abs=8)
    assert np.ptp(shank, axis=0) == pytest.approx([40, 280], abs=12)
    assert head[:, 1].max() <= shank[:, 1].min() + 2


@pytest.mark.parametrize("angle", [0, 90, 180])
def test_a_part_that_is_alike_at_both_ends_does_not_flip(laid_out, angle):
    sides = set()
    for number in range(6):
        image = Image.new("RGB", (224, 224), "white")
        image.paste(part("slate", number, size=(160, 32)), (32, 96))
        image.paste("red", (40, 108, 48, 116))
        picture, _, _ = laid_out(image.rotate(angle + number - 3, fillcolor="white"))
        mark = np.argwhere(picture[..., 0] - picture[..., 2] > 150)
        sides.add(bool(mark[:, 1].mean() < picture.shape[1] / 2))
    assert len(sides) == 1


@pytest.mark.parametrize("angle", [0, 35, 200])
def test_a_mark_anywhere_is_read_and_mapped_to_its_place(laid_out, angle):
    """It is too faint to count as the part, like a stain on a plain casing with a long label."""
    for row, column in np.random.default_rng(angle).integers(0, 16, (25, 2)):
        pixels = np.array(pin(0, angle), int)
        clean, clean_others, _ = laid_out(Image.fromarray(pixels.astype(np.uint8)))
        pixels[14 * row + 4 : 14 * row + 10, 14 * column + 4 : 14 * column + 10, 1] -= 20
        picture, others, covers = laid_out(Image.fromarray(pixels.clip(0).astype(np.uint8)))
        main = (clean - picture)[..., 1].reshape(len(picture) // 14, 14, -1, 14).sum((1, 3))
        scores = np.concatenate([main.ravel(), (clean_others - others)[1].sum((1, 2))])
        assert scores.max() > 100
        anomalies = Patches(np.empty(0), covers).on_map(scores)
        assert anomalies[row, column] == scores.max()
        assert np.abs(np.argwhere(anomalies == scores.max()) - (row, column)).max() <= 1


@pytest.mark.parametrize("size", [(224, 224), (300, 260), (640, 440), (3000, 200)])
def test_the_map_has_no_gaps_where_the_cells_are_odd_in_number(laid_out, size):
    image = Image.new("RGB", size, "white")
    image.paste("black", [round(edge) for edge in np.multiply((0.2, 0.45, 0.8, 0.55), size * 2)])
    _, others, covers = laid_out(image)
    assert others.size and covers.any(2).all()


def test_nothing_is_read_beyond_the_edge(laid_out):
    """The head nearly touches a green edge, which sampling beyond it would draw out."""
    image = pin(0, 45).rotate(0, translate=(-30, 0), fillcolor="white")
    image.paste((200, 255, 200), (0, 0, 1, 224))
    picture, _, _ = laid_out(image)
    green = picture[..., 1] - picture[..., 0] > 45
    green &= picture[..., 1] > 240
    assert green.reshape(len(green) // 14, 14, -1, 14).mean((1, 3)).max() < 0.25
