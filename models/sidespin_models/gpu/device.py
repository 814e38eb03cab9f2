"""What this process's GPU can do."""

import textwrap
import warnings

import torch


def gpu_problem() -> str | None:
    """Why PyTorch cannot compute on a GPU here, or None once kernels have run on one.

    A GPU that is merely counted may be another maker's, be too old for this PyTorch, or have an old driver.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # They repeat the error, over many lines.
            ones = torch.ones(8, 8, device="cuda")
            total = (ones @ ones).sum().item()
    except Exception as error:  # Also AssertionError from a build without CUDA, and DeferredCudaCallError.
        return first_line(error)
    return None if total == 8**3 else "A matrix product on it gave a wrong result."


def training_dtype(device: torch.device) -> torch.dtype:
    """bf16, which unlike fp16 needs no loss scaling. GPUs before Ampere only emulate it, so they get fp32."""
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    """torch.compile wraps what goes wrong while it tries out kernels."""
    return isinstance(getattr(error, "inner_exception", error), torch.OutOfMemoryError)


def first_line(error: BaseException) -> str:
    """With what follows, if it is only a heading."""
    cause = getattr(error, "inner_exception", error)
    line = str(cause).strip().partition("\n")[0].strip()
    return textwrap.shorten(str(cause), 200) if line.endswith(":") else line or type(cause).__name__
