"""TimeSformer's forward pass (Bertasius et al., 2021), rearranged for speed, on transformers' weights.

Tokens stay in one layout, [runs, frames, 1 + patches, width], with a copy of the CLS token in each frame.
Spatial attention then needs no copies, and temporal attention is a little arithmetic along one axis.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from sidespin_models.encoders.loading import Normalize, load_transformer, preprocessing
from sidespin_models.errors import InputError


class TimeSformer(nn.Module):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        model = load_transformer(folder)
        config, embeddings = model.config, model.embeddings
        if config.attention_type != "divided_space_time":
            raise InputError(
                f"The TimeSformer in {folder} has {config.attention_type} attention. "
                "Name one with divided_space_time attention, as the published ones have."
            )
        self.frames: int = config.num_frames
        self.size: int = config.image_size
        self.patches = embeddings.patch_embeddings.projection.to(memory_format=torch.channels_last)
        self.cls = nn.Parameter(embeddings.cls_token + embeddings.position_embeddings[:, :1])
        self.positions = nn.Parameter(
            embeddings.position_embeddings[:, None, 1:] + embeddings.time_embeddings[:, :, None]
        )
        self.layers = nn.ModuleList(DividedLayer(layer) for layer in model.encoder.layer)
        self.norm = model.layernorm
        self.to(device, dtype).eval().requires_grad_(False)
        published = preprocessing(folder)
        self.normalize = Normalize(
            published.get("image_mean", [0.45] * 3), published.get("image_std", [0.225] * 3)
        ).to(device)

    @property
    def compiled_parts(self) -> list[nn.Module]:
        return list(self.layers)

    @torch.no_grad()
    def forward(self, runs: Tensor) -> Tensor:
        """RGB uint8 [runs, frames, size, size, 3] to the final CLS embedding, float32 [runs, width]."""
        pixels = self.normalize(runs).to(self.cls.dtype).flatten(0, 1).permute(0, 3, 1, 2)
        patches = self.patches(pixels).flatten(2).transpose(1, 2).unflatten(0, runs.shape[:2])
        tokens = torch.cat([self.cls.expand(*runs.shape[:2], 1, -1), patches + self.positions], dim=2)
        for layer in self.layers:
            tokens = layer(tokens, cls_only=layer is self.layers[-1])
        return self.norm(tokens[:, 0, 0]).float()


class DividedLayer(nn.Module):
    """Attention over time, attention over space, then an MLP."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.heads: int = layer.config.num_attention_heads
        self.time_norm = layer.temporal_layernorm
        self.time_qkv = layer.temporal_attention.attention.qkv
        self.time_out = _folded(layer.temporal_attention.output.dense, layer.temporal_dense)
        self.space_norm = layer.layernorm_before
        self.space_qkv = layer.attention.attention.qkv
        self.space_out = layer.attention.output.dense
        self.mlp = nn.Sequential(
            layer.layernorm_after,
            layer.intermediate.dense,
            layer.intermediate.intermediate_act_fn,
            layer.output.dense,
        )

    def forward(self, tokens: Tensor, cls_only: bool) -> Tensor:
        """[runs, frames, 1 + patches, width] to the same, or to the CLS tokens [runs, frames, 1, width]."""
        is_patch = torch.arange(tokens.shape[2], device=tokens.device)[:, None] > 0
        tokens = torch.where(is_patch, tokens + self._over_time(tokens), tokens)
        seen = self._over_space(tokens, cls_only)
        cls_update = seen[:, :, :1].mean(dim=1, keepdim=True)
        if cls_only:
            tokens = tokens[:, :, :1] + cls_update
        else:
            tokens = tokens + torch.where(is_patch, seen, cls_update)
        return tokens + self.mlp(tokens)

    def _over_time(self, tokens: Tensor) -> Tensor:
        """Eight frames are too few for an attention kernel; the compiler fuses these products and sums."""
        qkv = self.time_qkv(self.time_norm(tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.float().unbind(-3)  # [runs, frames, tokens, heads, channels]
        scores = (query[:, :, None] * key[:, None]).sum(-1, keepdim=True) * query.shape[-1] ** -0.5
        attended = (scores.softmax(dim=2) * value[:, None]).sum(2)
        return self.time_out(attended.flatten(-2).to(tokens.dtype))

    def _over_space(self, tokens: Tensor, cls_only: bool) -> Tensor:
        qkv = self.space_qkv(self.space_norm(tokens)).flatten(0, 1).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)  # [runs * frames, heads, tokens, channels]
        attended = scaled_dot_product_attention(query[:, :, :1] if cls_only else query, key, value)
        return self.space_out(attended.transpose(1, 2).flatten(-2)).unflatten(0, tokens.shape[:2])


def _folded(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    """One linear layer that does the work of two in a row."""
    second.bias = nn.Parameter(second.weight @ first.bias + second.bias)
    second.weight = nn.Parameter(second.weight @ first.weight)
    return second
