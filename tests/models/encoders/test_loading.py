import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torchvision.transforms.v2 import functional

from benchmarks.speed.strokes_weights import random_videomae
from sidespin_models.encoders.loading import load_transformer, resize


@pytest.fixture
def videomae(tmp_path):
    random_videomae(tmp_path, small=True)
    return tmp_path


def test_no_kernel_is_taken_from_the_hub(videomae, monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    assert not load_transformer(videomae).train().use_kernels


def test_videomae_loads_in_the_layout_that_was_published(videomae):
    """There, a query's and a value's bias lie beside their layers, and a key has none."""
    tensors = {}
    for name, tensor in load_file(videomae / "model.safetensors").items():
        name = name.replace("query.bias", "q_bias").replace("value.bias", "v_bias")
        if not name.endswith("key.bias"):
            tensors[name] = torch.full_like(tensor, 0.25) if name.endswith("q_bias") else tensor.clone()
    save_file(tensors, videomae / "model.safetensors")
    assert load_transformer(videomae).encoder.layer[0].attention.attention.query.bias.unique() == 0.25


SIZES = st.tuples(st.integers(1, 12), st.integers(1, 12))


@given(st.integers(1, 3), SIZES, SIZES, st.sampled_from([1, 3]))
def test_pictures_are_resized_exactly_as_by_torchvision(count, before, after, channels):
    rng = torch.Generator().manual_seed(0)
    pictures = torch.randint(256, (count, *before, channels), dtype=torch.uint8, generator=rng)
    expected = functional.resize(pictures.movedim(-1, -3), list(after)).movedim(-3, -1)
    assert torch.equal(resize(pictures, after), expected)
