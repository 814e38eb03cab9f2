"""The number format in which a device runs frozen networks fastest."""

import torch


def fast_dtype(device: torch.device) -> torch.dtype:
    """fp16 on CUDA, bf16 on a CPU with instructions for it, else fp32."""
    if device.type == "cuda":
        return torch.float16
    # Other CPUs emulate bf16, which is slower than fp32.
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
