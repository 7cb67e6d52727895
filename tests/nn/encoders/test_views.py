import pytest
import torch
from teaching import write_weights

from everlearn.encoders.encoding import VIEWS
from everlearn.nn.encoders.embedder import Embedder
from everlearn.nn.encoders.views import edges, layout, peaks, texture


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_the_summary_view_is_the_plain_embedding(name, tmp_path):
    file = str(write_weights(tmp_path / "weights", name))
    images = torch.randint(256, (2, 3, 64, 64), generator=torch.Generator().manual_seed(0))
    embedder, plain = Embedder(name, file, 64, views=VIEWS), Embedder(name, file, 64)(images)
    assert tuple(embedder.views) == VIEWS
    views = embedder(images).split(list(embedder.views.values()), 1)
    torch.testing.assert_close(views[0], plain)
    alone = Embedder(name, file, 64, views=["layout"])
    assert list(alone.views) == ["layout"]
    torch.testing.assert_close(alone(images), views[3])


def test_only_layout_sees_where_a_thing_is():
    maps = torch.zeros(2, 2, 8, 8)
    maps[:, 1] = 3
    maps[0, 0, 0, 0] = maps[1, 0, 7, 7] = 4
    torch.testing.assert_close(peaks(maps), torch.tensor([[0.8, 0.6]] * 2))
    torch.testing.assert_close(texture(maps)[0], texture(maps)[1])
    assert layout(maps)[:, ::2].argmax(1).tolist() == [0, 15]


def test_edges_find_the_direction_of_stripes_whatever_their_contrast():
    stripes = (torch.arange(64) // 8 % 2).float().expand(1, 3, 64, 64)
    upright, lying = (edges(each).view(9, 64).mean(1) for each in (stripes, stripes.mT))
    assert (int(upright.argmax()), int(lying.argmax()) in (4, 5)) == (0, True)
    torch.testing.assert_close(edges(5 - 3 * stripes), edges(stripes), atol=0.02, rtol=0)
