"""The `cuda` profile's architectures with random weights, saved as the published ones are."""

from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from timm.models._hub import save_for_hf

from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.features.skeleton import JOINTS

_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def random_resnet(folder: Path) -> Pretrained:
    save_for_hf(timm.create_model("resnet50"), folder, safe_serialization=True)
    return Pretrained(name=str(folder))


def random_dinov2(folder: Path) -> Pretrained:
    return _saved(transformers.Dinov2Model, transformers.Dinov2Config(patch_size=14, image_size=518), folder)


def random_videomae(folder: Path, small: bool = False) -> Pretrained:
    sizes = _SMALL | {"intermediate_size": 64, "image_size": 32, "patch_size": 8, "num_frames": 4}
    config = transformers.VideoMAEConfig(**(sizes if small else {}), num_labels=400)
    return _saved(transformers.VideoMAEForVideoClassification, config, folder)


def random_vitpose(folder: Path, small: bool = False) -> Pretrained:
    backbone = transformers.VitPoseBackboneConfig(**(_SMALL if small else {}), out_indices=[-1])
    config = transformers.VitPoseConfig(backbone_config=backbone, num_labels=JOINTS)
    transformers.VitPoseImageProcessor().save_pretrained(folder)
    # With every heatmap raised, each joint counts as found.
    return _saved(transformers.VitPoseForPoseEstimation, config, folder, {"head.conv.bias": 0.5})


def random_rt_detr(folder: Path, small: bool = False) -> Pretrained:
    sizes: dict[str, Any] = {}
    if small:
        backbone = transformers.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4]
        )
        sizes = {"backbone_config": backbone, "decoder_layers": 1, "num_queries": 84}
        sizes |= dict.fromkeys(["encoder_hidden_dim", "d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 32)
        sizes |= {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3}
    config = transformers.RTDetrConfig(**sizes, id2label={0: "person"})
    transformers.RTDetrImageProcessor().save_pretrained(folder)
    # With the last layer's scores raised, there is always a person to follow.
    last = f"model.decoder.class_embed.{config.decoder_layers - 1}.bias"
    return _saved(transformers.RTDetrForObjectDetection, config, folder, {last: 5.0})


def _saved(kind: Any, config: Any, folder: Path, biases: dict[str, float] | None = None) -> Pretrained:
    torch.manual_seed(0)
    model = kind(config)
    for name, bias in (biases or {}).items():
        torch.nn.init.constant_(model.get_parameter(name), bias)
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(folder)
    return Pretrained(name=str(folder))
