"""The `cuda` profile's architectures at a tiny size, with random weights, as settings."""

import timm
import transformers
from timm.models._hub import save_for_hf

from benchmarks.speed.strokes_weights import random_rt_detr, random_videomae, random_vitpose
from tests.models.encoders import small

_BRIEF = {"training": {"epochs": 2, "batch": 16}}


def skating_settings(folder):
    features = {
        "video_encoder": small.timesformer(folder / "timesformer", num_hidden_layers=2).model_dump(),
        "sound_encoder": small.ast(folder / "ast").model_dump(),
        "size": 32,
        "frames_per_run": 8,
    }
    return {"features": features, "model": {"mixer": {"width": 16, "knots": 4}} | _BRIEF}


def rallies_settings(folder):
    detector = random_rt_detr(folder / "finder", small=True).model_dump()
    tracking = {"detector": detector, "detector_size": 64, "landmarks": None}
    return {"features": {"tracking": tracking}, "model": {"networks": 1, "width": 8} | _BRIEF}


def strokes_settings(folder):
    config = transformers.Dinov2Config(image_size=48, patch_size=8, **small.SMALL | {"num_hidden_layers": 1})
    save_for_hf(timm.create_model("test_resnet"), folder / "resnet", safe_serialization=True)
    features = {
        "detector": random_rt_detr(folder / "detector", small=True).model_dump(),
        "pose": random_vitpose(folder / "pose", small=True).model_dump(),
        "encoder": small.saved(folder / "dinov2", transformers.Dinov2Model, config).model_dump(),
    }
    features |= {"frames": 8, "body_size": 32, "hand_size": 8, "encoder_size": 48, "encoder_frames": 2}
    features |= {"detector_size": 64, "detector_frames": 2}
    convolutions = {"frames": 16, "size": 16, "channels": [4, 4, 4], "units": 8, "lstm": 8, "heads": [8]}
    model = {
        "super_image": {"backbone": {"name": str(folder / "resnet")}, "grid": 2, "tile": 16} | _BRIEF,
        "multi_task": convolutions | _BRIEF,
        "three_classifiers": {"backbone": random_videomae(folder / "videomae", small=True).model_dump()}
        | _BRIEF,
        "pose_filters": 10,
    }
    return {"features": features, "model": model}
