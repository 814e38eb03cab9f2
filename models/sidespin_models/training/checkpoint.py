"""All that a training needs to go on as if unbroken, as safetensors bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor, nn

from sidespin_models.errors import InfrastructureError

FORMAT = 1


@dataclass
class Progress:
    train_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    """Empty without validation."""
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def epochs(self) -> int:
        return len(self.train_losses)

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Without validation, the latest."""
        if not self.validation_losses:
            return self.epochs
        return 1 + self.validation_losses.index(min(self.validation_losses))

    def figures(self, epoch: int) -> dict[str, float]:
        figures = {"train_loss": self.train_losses[epoch - 1]}
        if self.validation_losses:
            figures["validation_loss"] = self.validation_losses[epoch - 1]
        return figures


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies on the CPU, as safetensors wants them."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def pack(module: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> bytes:
    tensors = {
        "format": torch.tensor(FORMAT),
        "train_losses": torch.tensor(progress.train_losses, dtype=torch.float64),
        "validation_losses": torch.tensor(progress.validation_losses, dtype=torch.float64),
    }
    sections = {"weights": module.state_dict(), "best": progress.best_weights}
    sections |= {f"optimizer{index}": state for index, state in optimizer.state_dict()["state"].items()}
    for section, contents in sections.items():
        tensors |= {f"{section}/{name}": tensor for name, tensor in contents.items()}
    return safetensors.torch.save(snapshot(tensors))


def restore(checkpoint: bytes, module: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    tensors = safetensors.torch.load(checkpoint)
    if tensors["format"] != FORMAT:
        raise InfrastructureError("The checkpoint was written by another release of sidespin. Delete it.")

    def section(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}

    module.load_state_dict(section("weights/"))
    saved = optimizer.state_dict()
    for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
        # The fused optimizer needs its moments laid out like the parameter, which may be channels-last.
        saved["state"][index] = {
            name: value if name == "step" else torch.empty_like(parameter).copy_(value)
            for name, value in section(f"optimizer{index}/").items()
        }
    optimizer.load_state_dict(saved)
    return Progress(tensors["train_losses"].tolist(), tensors["validation_losses"].tolist(), section("best/"))
