"""The published architectures at a small size, with random weights, saved as the hub would hold them."""

import torch
import transformers

from sidespin_models.recipe import Pretrained

CPU = torch.device("cpu")
SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}


def saved(folder, architecture, config):
    """Every parameter is disturbed: many start as zeros or ones, which would hide a mix-up."""
    torch.manual_seed(0)
    model = architecture(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return Pretrained(name=str(folder))


def timesformer(folder, **changes):
    config = transformers.TimesformerConfig(image_size=32, patch_size=8, **SMALL | changes)
    return saved(folder, transformers.TimesformerForVideoClassification, config)


def ast(folder):
    config = transformers.ASTConfig(time_stride=40, frequency_stride=16, **SMALL)
    return saved(folder, transformers.ASTForAudioClassification, config)


def error(ours, theirs):
    """The size of the difference, relative to the size of `theirs`."""
    ours, theirs = torch.as_tensor(ours).cpu().float(), torch.as_tensor(theirs).cpu().float()
    assert ours.shape == theirs.shape
    return float((ours - theirs).norm() / theirs.norm())
