"""Loads a frozen network from a folder of weights, which its configuration names."""

import json
from pathlib import Path
from typing import Any

import torch

from sidespin_models.errors import InputError

TIMM = "timm"


def model_type(folder: Path) -> str:
    """`timm`, or transformers' name for the architecture."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / 'config.json'} is not JSON. Save or download it again.") from error
    return TIMM if "architecture" in config else str(config.get("model_type"))


def load_transformer(folder: Path, loader: str = "AutoModel", **arguments: Any) -> Any:
    """In fp32, through transformers' class `loader`. Weights that the folder lacks are an error."""
    import transformers
    from transformers.utils import logging

    # Otherwise each load draws a bar and lists the weights of the head that is left out.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = getattr(transformers, loader).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, **arguments
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The weights in {folder} lack {missing[0]}. Save or download them again.")
    return model.eval().requires_grad_(False)


def fast_dtype(device: torch.device) -> torch.dtype:
    """fp16 on CUDA, bf16 on a CPU with instructions for it, else fp32."""
    if device.type == "cuda":
        return torch.float16
    # Other CPUs emulate bf16, which is slower than fp32.
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
