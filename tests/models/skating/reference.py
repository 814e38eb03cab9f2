"""Skating-Mixer for one routine, written plainly from the paper's description. Only weights are shared."""

import numpy as np
import torch
from torch.nn.functional import gelu


def mlp(weights, x):
    return weights.down(gelu(weights.up(x)))


def mixer(layer, x):
    x = x + mlp(layer.token_mlp, layer.token_norm(x).T).T
    return x + mlp(layer.channel_mlp, layer.channel_norm(x))


def sweep(unit, audio, video, backward):
    memory, cls = unit.first_memory[None], {}
    for clip in reversed(range(len(video))) if backward else range(len(video)):
        sounds = [mlp(unit.to_audio, memory), audio[clip][None]]
        pictures = [mlp(unit.to_video, memory), video[clip]]
        if backward:
            sounds, pictures = sounds[::-1], pictures[::-1]
        heard = mixer(unit.audio_mixer, torch.cat(sounds) + unit.audio_position)
        seen = mixer(unit.video_mixer, torch.cat(pictures) + unit.video_position)
        tokens = torch.cat([unit.cls[None], heard, seen])
        for layer in unit.multimodal_mixer:
            tokens = mixer(layer, tokens)
        cls[clip] = tokens[0]
        memory = mixer(unit.memory_mixer, torch.cat([memory, tokens[:1]]))[:1]
    return torch.stack([cls[clip] for clip in range(len(video))]), memory[0]


def cls_mixer(weights, cls):
    """A Mixer layer whose weights for this many clips are interpolated from those at the knots."""
    clips, knots, layer = len(cls), len(weights.position), weights.layer
    places = (np.arange(clips) + 0.5) / clips
    spread = cls.new_tensor(
        np.array([np.interp(places, np.linspace(0, 1, knots), k) for k in np.eye(knots)])
    ).T
    up, down = layer.token_mlp.up, layer.token_mlp.down
    x = cls + spread @ weights.position
    hidden = gelu((up.weight @ spread.T * knots / clips) @ layer.token_norm(x) + up.bias[:, None])
    x = x + (spread @ down.weight) @ hidden + (spread @ down.bias)[:, None]
    return x + mlp(layer.channel_mlp, layer.channel_norm(x))


def scores(network, audio, video):
    """`audio` is `[clips, width]` and `video` is `[clips, tokens, width]`."""
    audio, video = network.audio_projection(audio), network.video_projection(video)
    forward_cls, forward_memory = sweep(network.unit, audio, video, backward=False)
    backward_cls, backward_memory = sweep(network.unit, audio, video, backward=True)
    cls = cls_mixer(network.cls_mixer, (forward_cls + backward_cls) / 2)
    memory = network.memory_norm((forward_memory + backward_memory) / 2)
    return network.head(torch.cat([cls.mean(0), memory]))
