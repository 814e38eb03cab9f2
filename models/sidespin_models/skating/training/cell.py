"""`MemoryUnit.forward`, rearranged for speed, and tested against it in outputs and gradients.

- Tensors are `[tokens, rows, width]`, so that both kinds of mixing are one matrix product without a copy.
- Where only a layer's first token is used, only that one is computed.
- A channel MLP's LayerNorm scale and shift are folded into its first linear.
- No weight gradient is computed here: see `DeferredLinear`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm

from sidespin_models.skating.networks.mixer import MemoryUnit, MixerLayer, Mlp

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class DeferredLinear:
    """A linear whose weight gradient is computed once for all clips, after the scan.

    Each step multiplies by the detached weight and adds its own view of the bias, of the output's full
    shape. That view's gradient is the output's, which with the inputs is all the weight's needs.
    """

    weight: Tensor
    """`[out, in]`."""
    bias: Tensor
    over_tokens: bool
    repeats: int
    """How many vectors it maps per row of the batch."""
    inputs: list[Tensor] = field(default_factory=list)
    """What each step gave it."""

    def biases(self, sizes: Sequence[int]) -> tuple[Tensor, ...]:
        return _Biases.apply(self.weight, self.bias, self.over_tokens, self.repeats, self.inputs, sizes)


class _Biases(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weight: Tensor,
        bias: Tensor,
        over_tokens: bool,
        repeats: int,
        inputs: list[Tensor],
        sizes: Sequence[int],
    ) -> tuple[Tensor, ...]:
        ctx.over_tokens, ctx.repeats, ctx.inputs = over_tokens, repeats, inputs
        if over_tokens:
            column = bias[:, None]
            return tuple(column.expand(-1, repeats * size) for size in sizes)
        return tuple(bias.expand(repeats * size, -1) for size in sizes)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        axis = int(ctx.over_tokens)
        outputs, inputs = torch.cat(gradients, axis), torch.cat(ctx.inputs, axis)
        ctx.inputs.clear()
        if ctx.over_tokens:
            # One product of two very thin matrices would leave most of a GPU idle.
            outputs_by_row, inputs_by_row = (t.unflatten(1, (-1, ctx.repeats)) for t in (outputs, inputs))
            weight = (outputs_by_row.transpose(0, 1) @ inputs_by_row.permute(1, 2, 0)).sum(0)
        else:
            weight = outputs.T @ inputs
        return weight, outputs.sum(axis), None, None, None, None


def rearrange(unit: MemoryUnit, dtype: torch.dtype) -> tuple[dict[str, DeferredLinear], Tensors]:
    """The unit's linears and its other parameters, by the names that `step` knows them by."""
    linears: dict[str, DeferredLinear] = {}
    others: Tensors = {"cls": unit.cls}

    def add(name: str, weight: Tensor, bias: Tensor, over_tokens: bool, repeats: int) -> None:
        linears[name] = DeferredLinear(weight.to(dtype), bias.to(dtype), over_tokens, repeats)

    def add_bottleneck(name: str, mlp: Mlp) -> None:
        add(f"{name}.up", mlp.up.weight, mlp.up.bias, False, 1)
        add(f"{name}.down", mlp.down.weight, mlp.down.bias, False, 1)

    def add_layer(name: str, layer: MixerLayer, first_only: bool = False) -> None:
        up, down, width = layer.token_mlp.up, layer.token_mlp.down, len(unit.cls)
        kept = 1 if first_only else down.out_features
        others[f"{name}.scale"], others[f"{name}.shift"] = layer.token_norm.weight, layer.token_norm.bias
        # Stored with the hidden axis innermost, the one that is a multiple of 8.
        add(f"{name}.token.up", up.weight.T.contiguous().T, up.bias, True, width)
        add(f"{name}.token.down", down.weight[:kept], down.bias[:kept], True, width)
        up, down, norm = layer.channel_mlp.up, layer.channel_mlp.down, layer.channel_norm
        add(f"{name}.channel.up", up.weight * norm.weight, up.bias + up.weight @ norm.bias, False, kept)
        add(f"{name}.channel.down", down.weight, down.bias, False, kept)

    first, second = unit.multimodal_mixer
    assert isinstance(first, MixerLayer) and isinstance(second, MixerLayer)
    add_bottleneck("to_audio", unit.to_audio)
    add_bottleneck("to_video", unit.to_video)
    add_layer("audio", unit.audio_mixer)
    add_layer("video", unit.video_mixer)
    add_layer("multimodal1", first)
    add_layer("multimodal2", second, first_only=True)
    add_layer("memory", unit.memory_mixer, first_only=True)
    return linears, others


def step(
    weights: Tensors,
    biases: Tensors,
    others: Tensors,
    memory: Tensor,
    clip: tuple[Tensor, Tensor],
    slots: tuple[Tensor, Tensor],
) -> tuple[Tensor, Tensor, Tensors]:
    """The new memory and the CLS, each `[rows, width]`, and what each linear was given.

    `clip` is the audio and the video, each `[tokens, rows, width]` with positions added and room left for
    the token made from the memory. `slots` are `[tokens, rows, 1]`, and 1 where that room is.
    Channel weights are `[in, out]` and token weights `[out, in]`.
    """
    inputs: Tensors = {}
    rows, width = memory.shape
    dtype = weights["to_audio.up"].dtype

    def linear(name: str, values: Tensor) -> Tensor:
        inputs[name] = values.detach()
        if ".token." in name:
            return torch.addmm(biases[name], weights[name], values)
        return torch.addmm(biases[name], values, weights[name])

    def mlp(name: str, values: Tensor) -> Tensor:
        return linear(f"{name}.down", gelu(linear(f"{name}.up", values.to(dtype))))

    def mixer(name: str, tokens: Tensor) -> Tensor:
        """`[tokens * rows, width]`, in and out."""
        normed = layer_norm(tokens, (width,), others[f"{name}.scale"], others[f"{name}.shift"])
        mixed = mlp(f"{name}.token", normed.view(-1, rows * width)).view(-1, width)
        tokens = mixed + (tokens if len(mixed) == len(tokens) else tokens[:rows])
        return tokens + mlp(f"{name}.channel", layer_norm(tokens, (width,)))

    def join(name: str, tokens: Tensor, slot: Tensor) -> Tensor:
        return torch.addcmul(tokens, slot, mlp(name, memory)).reshape(-1, width)

    audio = mixer("audio", join("to_audio", clip[0], slots[0]))
    video = mixer("video", join("to_video", clip[1], slots[1]))
    tokens = torch.cat([others["cls"].expand(rows, width), audio, video])
    cls = mixer("multimodal2", mixer("multimodal1", tokens))
    return mixer("memory", torch.cat([memory, cls])), cls, inputs
