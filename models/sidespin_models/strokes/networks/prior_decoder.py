"""Prior-knowledge decoding: from three answers about a label's parts to one about the stroke."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.strokes.taxonomy import PARTS, Taxonomy


class PriorDecoder(nn.Module):
    """P(type) x P(technique, among those of that type) x P(hand, among those of that stroke).

    In MediaEval's table every stroke has both hands, which makes this the paper's formula.
    """

    codes: Tensor
    technique_allowed: Tensor
    hand_allowed: Tensor

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__()
        self.sizes = [len(taxonomy.values(part)) for part in PARTS]
        codes = torch.tensor([taxonomy.codes(part) for part in PARTS])
        types, hands, techniques = codes
        same_type = types[:, None] == types
        same_stroke = same_type & (techniques[:, None] == techniques)
        buffers = {
            "codes": codes,
            "technique_allowed": (same_type[..., None] & functional.one_hot(techniques).bool()).any(dim=1),
            "hand_allowed": (same_stroke[..., None] & functional.one_hot(hands).bool()).any(dim=1),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, logits: Sequence[Tensor]) -> Tensor:
        """Logits of type, hand and technique, each `[batch, values]`, to log P `[batch, labels]`."""
        types, hands, techniques = logits
        return (
            types.log_softmax(dim=1)[:, self.codes[0]]
            + _among(hands, self.codes[1], self.hand_allowed)
            + _among(techniques, self.codes[2], self.technique_allowed)
        )

    def losses(self, logits: Sequence[Tensor], labels: Tensor) -> Tensor:
        """The three cross-entropies, summed: `[batch]`."""
        parts = zip(logits, self.codes[:, labels], strict=True)
        return torch.stack([functional.cross_entropy(*part, reduction="none") for part in parts]).sum(dim=0)


def _among(logits: Tensor, codes: Tensor, allowed: Tensor) -> Tensor:
    """For each label, log P of its value among those that `allowed` `[labels, values]` marks."""
    return logits[:, codes] - logits[:, None].masked_fill(~allowed, -torch.inf).logsumexp(dim=2)
