import pytest
import timm
import torch
from safetensors.torch import save_file
from teaching import write_weights
from torch.nn import functional as F

from everlearn import InputError
from everlearn.core import flops
from everlearn.nn import weights
from everlearn.nn.encoders import dinov2
from everlearn.nn.encoders.embedder import Embedder


def pixels(count, size):
    dice = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, 3, size, size), generator=dice, dtype=torch.uint8)


def test_dinov2_gives_what_transformers_gives():
    transformers = pytest.importorskip("transformers")
    embedder, images = Embedder(), pixels(1, 224)
    theirs = transformers.AutoModel.from_pretrained("facebook/dinov2-small").requires_grad_(False)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    output = theirs((images / 255 - mean) / std, output_hidden_states=True)
    patches = theirs.layernorm(output.hidden_states[9])[:, 1:].mean(1)
    wanted = torch.cat([F.normalize(output.pooler_output), F.normalize(patches)], dim=1)
    with flops.counting() as tally:
        torch.testing.assert_close(embedder(images), wanted, atol=1e-5, rtol=0)
    block = 257 * 12 * 384**2 + 2 * 257**2 * 384
    assert tally.flops == 2 * (12 * block + 256 * 384 * 3 * 14**2)


def test_small_grids_do_not_alias():
    waves = torch.cos(7 * 2 * torch.pi * torch.arange(37) / 37).expand(37, 37)  # too fine for 8
    positions = torch.cat([torch.tensor([7.0]), waves.flatten()]).view(1, -1, 1)
    resized = dinov2.resize_positions(positions, 8).flatten()
    assert (len(resized), resized[0]) == (65, 7)
    sampled = F.interpolate(waves[None, None], 8, mode="bicubic")
    assert resized[1:].std() < 0.5 * sampled.std()


@pytest.mark.parametrize(
    ("name", "depths"),
    [("test_vit", (4,)), ("test_resnet", (2, 3, 4)), ("test_convnext", (1, 2, 3))],
)
def test_timm_models_at_another_size(name, depths, tmp_path):
    embedder = Embedder(name, str(write_weights(tmp_path / "weights", name)), size=48)
    assert embedder.depths == depths
    images = pixels(3, 20)
    together = embedder.train()(images)
    for part in together.split(list(embedder.widths), dim=1):
        torch.testing.assert_close(part.norm(dim=1), torch.ones(3))
    torch.testing.assert_close(embedder(images[:1]), together[:1], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"name": "test_vit", "size": 50}, "Use 48"),
        ({"name": "test_vit", "depths": [7]}, "has 6 depths"),
        ({"name": "resnte18"}, "Did you mean"),
    ],
)
def test_what_an_encoder_cannot_do_is_refused(arguments, reason):
    with weights.from_saved_state(), pytest.raises(InputError, match=reason):
        Embedder(**arguments)


@pytest.mark.parametrize(
    ("name", "prefix", "size"),
    [("deit_tiny_distilled_patch16_224", 2, 32), ("eva02_tiny_patch14_224", 1, 28)],
)
def test_positions_of_other_transformers_are_resized(name, prefix, size, tmp_path):
    state = timm.create_model(name).state_dict()
    state["pos_embed"][:, prefix:] = 0.5
    save_file(state, tmp_path / "weights")
    embedder = Embedder(name, str(tmp_path / "weights"), size)
    positions = embedder.network.pos_embed
    assert torch.equal(positions[:, :prefix], state["pos_embed"][:, :prefix])
    torch.testing.assert_close(positions[:, prefix:], torch.full((1, 4, 192), 0.5))
    assert embedder(pixels(1, size)).shape == (1, 384)
    with pytest.raises(InputError, match=f"Use {size}"):
        Embedder(name, str(tmp_path / "weights"), size + 1)
