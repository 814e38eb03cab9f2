from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.fx.experimental.optimization import fuse

from sidespin_models.encoders.loading import fold_batch_norms
from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.video import run_encoder
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from tests.models.encoders import small
from tests.models.encoders.small import CPU, error


def pictures(*shape):
    return torch.randint(256, (*shape, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def timm_transformer(folder):
    timm.models._hub.save_for_hf(timm.create_model("vit_tiny_patch16_224"), folder, safe_serialization=True)
    return Pretrained(name=str(folder))


def stock_timesformer(weights, runs):
    pixels = ((runs / 255 - 0.45) / 0.225).permute(0, 1, 4, 2, 3)
    with torch.no_grad():
        return transformers.TimesformerModel.from_pretrained(weights.name)(pixels).last_hidden_state[:, 0]


@pytest.mark.parametrize("changes", [{}, {"qkv_bias": False}])
def test_timesformer_equals_transformers_own(tmp_path, changes):
    weights, runs = small.timesformer(tmp_path, **changes), pictures(3, 8, 32, 32)
    assert (
        error(run_encoder(weights, 8, 32, CPU, torch.float32)(runs), stock_timesformer(weights, runs)) < 1e-5
    )


def test_timesformer_in_half_precision_is_within_5e_3(tmp_path, device):
    weights, runs = small.timesformer(tmp_path), pictures(3, 8, 32, 32)
    encode = run_encoder(weights, 8, 32, device, torch.float16)
    assert error(encode(runs), stock_timesformer(weights, runs)) < 5e-3


def test_timesformer_layers_trace_to_two_graphs_in_all(tmp_path):
    encode, runs = run_encoder(small.timesformer(tmp_path), 8, 32, CPU, torch.float32), pictures(2, 8, 32, 32)
    eager, graphs = encode(runs), []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    for layer in encode.layers:
        layer.compile(dynamic=False, fullgraph=True, backend=backend)
    assert error(encode(runs), eager) < 1e-6
    assert len(graphs) == 2


@pytest.mark.parametrize(
    ("make", "size", "message"),
    [
        (small.timesformer, 64, "takes 8 frames of 32 pixels"),
        (lambda folder: small.timesformer(folder, attention_type="space_only"), 32, "divided_space_time"),
        (timm_transformer, 32, "Set features.size to 224"),
        (small.ast, 32, "cannot encode pictures"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(tmp_path, make, size, message):
    with pytest.raises(InputError, match=message):
        run_encoder(make(tmp_path), 8, size, CPU, torch.float32)


def test_missing_weights_are_not_left_random(tmp_path):
    weights = small.timesformer(tmp_path)
    tensors = load_file(path := Path(weights.name) / "model.safetensors")
    save_file({name: tensor.clone() for name, tensor in tensors.items() if "cls_token" not in name}, path)
    with pytest.raises(InputError, match=r"lack .*cls_token"):
        run_encoder(weights, 8, 32, CPU, torch.float32)


def test_resnet_equals_timms_own(device):
    weights, runs, device = (
        Pretrained(name="timm/resnet18.a1_in1k"),
        pictures(2, 2, 64, 64),
        device,
    )
    stock = timm.create_model(f"local-dir:{weights_folder(weights)}", pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(stock.pretrained_cfg[name]) for name in ("mean", "std"))
    with torch.no_grad():
        expected = torch.stack(
            [stock(((run / 255 - mean) / std).permute(0, 3, 1, 2)).mean(0) for run in runs]
        )
    assert error(run_encoder(weights, 2, 64, CPU, torch.float32)(runs), expected) < 1e-4
    assert error(run_encoder(weights, 2, 64, device, fast_dtype(device))(runs), expected) < 0.06


@pytest.mark.parametrize("name", ["resnet18", "resnet26d", "seresnet18", "res2net50_48w_2s", "resnest14d"])
def test_folded_batch_norms_give_the_weights_and_keys_that_torch_fx_gives(name):
    network = timm.create_model(name, num_classes=0).eval()
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_mean.normal_()
            norm.weight.data.uniform_()
    expected = fuse(network).state_dict()
    torch.testing.assert_close(fold_batch_norms(network).state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["ViT", "Dinov2"])
def test_image_transformers_use_their_published_normalisation(tmp_path, name):
    config = getattr(transformers, f"{name}Config")(image_size=32, patch_size=8, **small.SMALL)
    weights = small.saved(tmp_path, getattr(transformers, f"{name}ForImageClassification"), config)
    processor = transformers.ViTImageProcessor(do_resize=False, image_mean=[0.2, 0.4, 0.6])
    processor.save_pretrained(tmp_path)
    frames = pictures(2, 32, 32)
    with torch.no_grad():
        stock = transformers.AutoModel.from_pretrained(tmp_path)(
            **processor(list(frames.numpy()), return_tensors="pt")
        )
    encode = run_encoder(weights, 1, 32, CPU, torch.float32)
    assert error(encode(frames[:, None]), stock.last_hidden_state[:, 0]) < 1e-5
    assert encode(pictures(1, 1, 48, 48)).shape == (1, config.hidden_size)
