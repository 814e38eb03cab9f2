"""Runs frozen networks in the fastest number format that gives the right features."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from sidespin_models.encoders.trace_cache import Encoder, traced_pretrained
from sidespin_models.errors import InputError
from sidespin_models.gpu.checks import current_mode
from sidespin_models.gpu.fast_path import FastPath, relative_error, with_compiled
from sidespin_models.recipe import Pretrained

Error: TypeAlias = Callable[[Tensor, Tensor], float]

_TOLERANCE = 0.03


def fast_dtype(device: torch.device) -> torch.dtype:
    """fp16 on CUDA, bf16 on a CPU with instructions for it, else fp32."""
    if current_mode() == "off":
        return torch.float32
    if device.type == "cuda":
        return torch.float16
    # Other CPUs emulate bf16, which is slower than fp32.
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def fastest_encoder(
    work: str, build: Callable[[torch.dtype], Encoder], device: torch.device, error: Error = relative_error
) -> Encoder:
    """What `build` gives for the fast format. On a GPU it is checked against fp32, which may take over.

    An encoder's `compiled_parts`, if it has any, are compiled there.
    """
    dtype = fast_dtype(device)
    encode = build(dtype)
    if dtype != torch.float16:
        return encode
    ways = {"fp16": _without_overflow(encode)}
    if parts := getattr(encode, "compiled_parts", None):
        ways = {"compiled, fp16": with_compiled(parts, ways["fp16"], dynamic=False)} | ways
    return FastPath(work, build(torch.float32), ways, error, _TOLERANCE)


def frozen_network(
    work: str,
    weights: Pretrained,
    load: Callable[[], nn.Module],
    run: Callable[[Any, Tensor], Tensor],
    device: torch.device,
    error: Error = relative_error,
    folder: Path | None = None,
) -> Encoder:
    """`run(load(), pixels)` as a `fastest_encoder`, from and to fp32, which never gives NaN.

    With the weights' `folder` it is traced, so `load` and `run` must depend on nothing but the weights.
    """

    def build(dtype: torch.dtype) -> Encoder:
        network = load().to(device, dtype)
        return lambda pixels: run(network, pixels.to(dtype)).float()

    def build_traced(dtype: torch.dtype) -> Encoder:
        if folder is None:
            return build(dtype)
        return traced_pretrained(partial(build, dtype), weights, folder, device, work, dtype)

    encode = fastest_encoder(work, build_traced, device, error)

    def finite(pixels: Tensor) -> Tensor:
        output = encode(pixels)
        if not output.isfinite().all():
            raise InputError(f"{weights.name} gave NaN or infinity. Download it again, or name another.")
        return output

    return finite


def _without_overflow(encode: Encoder) -> Encoder:
    """Any input may be the first that is too much for fp16."""

    def call(inputs: Tensor) -> Tensor:
        output = encode(inputs)
        if not output.isfinite().all():
            raise OverflowError("It gave NaN or infinity.")
        return output

    return call
