"""Finds people in pictures, with a DETR or an RT-DETR."""

import numpy as np
import torch
from torchvision.ops import box_convert, nms

from sidespin_models.encoders.loading import load_transformer, model_type, preprocessing
from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.pictures import Pixels, resize

_LEAST_SCORE = 0.4
_SAME_PERSON = 0.6


class PersonDetector:
    def __init__(self, weights: Pretrained, size: int, device: torch.device) -> None:
        folder = weights_folder(weights)
        kind = model_type(folder)
        if kind not in ("detr", "rt_detr", "rt_detr_v2"):
            raise InputError(f"{weights.name} is a {kind} model. Name a DETR or an RT-DETR as the detector.")
        self._is_detr = kind == "detr"
        self._size = size
        self._device, self._dtype = device, fast_dtype(device)
        model = load_transformer(folder, loader="AutoModelForObjectDetection")
        classes = {name: index for index, name in model.config.id2label.items()}
        if "person" not in classes:
            raise InputError(f"{weights.name} has no class `person`. Name a detector trained on COCO.")
        self._person = classes["person"]
        self._model = model.to(device, self._dtype, memory_format=torch.channels_last)
        self._pixels = Pixels.published({"do_normalize": self._is_detr} | preprocessing(folder)).to(device)

    @torch.no_grad()
    def __call__(self, pictures: np.ndarray) -> list[np.ndarray]:
        """uint8 `[frames, height, width, 3]` to, per frame, `[people, 5]`: corners in pixels, and a score."""
        height, width = pictures.shape[1:3]
        # DETR was trained on pictures in proportion, and RT-DETR on squares.
        stretch = (width / height) ** 0.5 if self._is_detr else 1
        size = round(self._size / stretch), round(self._size * stretch)
        pixels = self._pixels(resize(torch.from_numpy(pictures).to(self._device), size))
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            output = self._model(pixel_values=pixels.to(self._dtype).permute(0, 3, 1, 2))
        logits = output.logits.float().cpu()
        scores = (logits.softmax(dim=-1) if self._is_detr else logits.sigmoid())[..., self._person]
        boxes = box_convert(output.pred_boxes.float().cpu(), "cxcywh", "xyxy")
        boxes = boxes.clamp(0, 1) * torch.tensor([width, height, width, height])
        found = torch.cat([boxes, scores[..., None]], dim=-1)
        likely = (people[people[:, 4] >= _LEAST_SCORE] for people in found)
        return [people[nms(people[:, :4], people[:, 4], _SAME_PERSON)].numpy() for people in likely]
