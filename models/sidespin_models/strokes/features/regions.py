"""What a frozen DINOv2 sees of the player, rather than of the court.

Its class token mostly tells one venue from another. Its patch tokens, pooled over the player, carry over.
"""

import torch
from torch import Tensor
from torch.nn import functional

from sidespin_models.encoders.loading import fast_dtype, load_transformer, model_type
from sidespin_models.encoders.preprocessing import Normalize, preprocessing, resize
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.features import skeleton


class RegionEncoder:
    def __init__(self, weights: Pretrained, size: int, device: torch.device) -> None:
        folder = weights_folder(weights)
        if (kind := model_type(folder)) not in ("dinov2", "dinov2_with_registers"):
            raise InputError(f"{weights.name} is a {kind} model. Name a DINOv2 to encode the player.")
        self._dtype = fast_dtype(device)
        self._model = load_transformer(folder).to(device, self._dtype)
        self._pixels = Normalize.published(preprocessing(folder)).to(device)
        self._side = size // self._model.config.patch_size
        self._size = self._side * self._model.config.patch_size

    @torch.no_grad()
    def __call__(self, crops: Tensor, pose: Tensor | None) -> dict[str, Tensor]:
        """Encode square crops `[frames, size, size, 3]`, with joints from -1 to 1 across the crop.

        Gives `appearance` (the player, the upper body) and, with a pose, `arms` (both arms, each wrist).
        Each is `[frames, 2, regions, width]`: as filmed, then mirrored.
        """
        crops = resize(crops, (self._size, self._size))
        pixels = self._pixels(torch.cat([crops, crops.flip(2)])).to(self._dtype)
        tokens = self._model(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, -(self._side**2) :]
        patches = tokens.float().unflatten(1, (self._side, self._side)).unflatten(0, (2, -1))
        regions = {"appearance": torch.stack([_player(view) for view in patches], dim=1)}
        if pose is not None:
            views = _arms(patches[0], pose), _arms(patches[1], skeleton.mirrored(pose))
            regions["arms"] = torch.stack(views, dim=1)
        return regions


def _player(patches: Tensor) -> Tensor:
    """`[frames, side, side, width]` to `[frames, 2, width]`.

    A patch belongs to the player if it is more like the crop's middle than like its left and right edges.
    """
    directions = functional.normalize(patches, dim=-1)
    middle = torch.einsum("yx,tyxc->c", _spot(patches, 0.03, 0.05, 0.15), directions) / len(patches)
    edges = directions[:, :, [0, -1]].flatten(1, 2)
    like_edges = torch.einsum("tyxc,tec->tyxe", directions, edges).topk(3).values.mean(dim=-1)
    player = torch.sigmoid(10 * (directions @ middle - like_edges + 0.15)) * _spot(patches, 0, 0.3, 0.4)
    player = player / player.sum(dim=(1, 2), keepdim=True)
    upper_body = _spot(patches, -0.1, 0.15, 0.13).expand_as(player)
    return torch.einsum("tryx,tyxc->trc", torch.stack([player, upper_body], dim=1), patches)


def _spot(patches: Tensor, below_middle: float, across: float, down: float) -> Tensor:
    """Gaussian weights `[side, side]` that sum to 1. Distances are in crop sides."""
    side = patches.shape[1]
    places = (torch.arange(side, device=patches.device) + 0.5) / side - 0.5
    distances = (places / across) ** 2 + ((places[:, None] - below_middle) / down) ** 2
    return (-distances / 2).flatten().softmax(dim=0).view(side, side)


def _arms(patches: Tensor, pose: Tensor) -> Tensor:
    """The patches under the joints, `[frames, 3, width]`. The wrists' show the racket and the grip."""
    joints = pose[:, None, skeleton.ARMS]
    under = functional.grid_sample(patches.movedim(3, 1), joints, padding_mode="border", align_corners=False)
    under = under[:, :, 0].mT
    return torch.cat([under.mean(dim=1, keepdim=True), under[:, -2:]], dim=1)
