"""Stroke extraction from a long video without a pose file, beside the plain way to see the same frames.

On a CPU it is also timed beside release 0.1.0, which had no keypoints and is taken from git, and with that
release's settings.
SIDESPIN_FOOTAGE should name a video with a person in it.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.commands.release import Release
from benchmarks.speed.skating_footage import looped, source_footage
from benchmarks.speed.strokes_weights import random_dinov2, random_rt_detr, random_vitpose
from benchmarks.speed.timing import SpeedComparison, time_ways
from sidespin_models.encoders.loading import load_transformer
from sidespin_models.encoders.model_files import model_bytes
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.interface import Recording
from sidespin_models.media.video import Video
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.features.clips import spread
from sidespin_models.strokes.features.extraction import StrokeExtractor
from sidespin_models.strokes.sample import StrokeCut
from sidespin_models.strokes.settings import PROFILES, StrokeFeatures

STROKE_FRAMES = 40

_FIRST_RELEASE = """
import json, pathlib, sys
from sidespin_models.contract import Extracted, Recording
from sidespin_models.strokes.extraction import StrokeExtractor, torch
from sidespin_models.strokes.settings import PROFILES, StrokeFeatures

extractor = StrokeExtractor(StrokeFeatures(**PROFILES["cpu"]["features"]), torch.device("cpu"))
recording = Recording(pathlib.Path(sys.argv[1]), "match.mp4", {}, json.loads(sys.argv[2]))
print(flush=True)
for _ in sys.stdin:
    print(sum(isinstance(each, Extracted) for each in extractor.extract([recording])), flush=True)
"""


class PlainExtractor:
    """Seeks to each stroke, and passes its frames through transformers' processors and fp32 models."""

    def __init__(self, settings: StrokeFeatures, device: torch.device) -> None:
        assert settings.detector is not None
        self.settings, self.device = settings, device
        self.detector, self.for_detector = self._load(settings.detector, "AutoModelForObjectDetection")
        self.encoder = load_transformer(weights_folder(settings.encoder)).to(device)
        side = {"height": settings.encoder_size, "width": settings.encoder_size}
        self.for_encoder = transformers.BitImageProcessor(size=side, do_center_crop=False)
        if settings.pose:
            self.estimator, self.for_estimator = self._load(settings.pose, "VitPoseForPoseEstimation")
        elif settings.landmarks:
            from ai_edge_litert.interpreter import Interpreter

            self.blazepose = Interpreter(
                model_content=model_bytes(settings.landmarks), num_threads=os.cpu_count()
            )
            self.blazepose.allocate_tensors()

    def _load(self, weights: Pretrained, loader: str) -> tuple[Any, Any]:
        folder = weights_folder(weights)
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        return load_transformer(folder, loader).to(self.device), processor

    @torch.no_grad()
    def extract(self, path: Path, begin: int) -> list[Any]:
        settings, frames = self.settings, self._frames(path, begin)
        box = self._box([frames[index] for index in spread(settings.detector_frames, len(frames))])
        crops = [frame.crop(box) for frame in frames]
        features: list[Any] = [crop.resize((settings.body_size,) * 2) for crop in crops]
        if settings.pose:
            boxes = [[[box[0], box[1], box[2] - box[0], box[3] - box[1]]]] * len(frames)
            heatmaps = self.estimator(
                **self.for_estimator(frames, boxes, return_tensors="pt").to(self.device)
            )
            heatmaps.heatmaps = heatmaps.heatmaps.float()
            poses = self.for_estimator.post_process_pose_estimation(heatmaps, boxes)
            for frame, [pose] in zip(frames, poses, strict=True):
                for x, y in pose["keypoints"][9:11].tolist():
                    features.append(
                        frame.crop((x - 60, y - 60, x + 60, y + 60)).resize((settings.hand_size,) * 2)
                    )
        elif settings.landmarks:
            features += [self._landmarks(crop) for crop in crops]
        some = [crops[index] for index in spread(settings.encoder_frames, len(crops))]
        some += [crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for crop in some]
        tokens = self.encoder(**self.for_encoder(some, return_tensors="pt").to(self.device)).last_hidden_state
        return [*features, tokens.mean(dim=1).cpu()]

    def _landmarks(self, crop: Image.Image) -> Any:
        pixels = np.asarray(crop.resize((256, 256)), np.float32)[None] / 255
        self.blazepose.set_tensor(self.blazepose.get_input_details()[0]["index"], pixels)
        self.blazepose.invoke()
        return self.blazepose.get_tensor(self.blazepose.get_output_details()[0]["index"])

    def _frames(self, path: Path, begin: int) -> list[Image.Image]:
        with av.open(path) as container:
            stream = container.streams.video[0]
            assert stream.average_rate and stream.time_base
            stream.thread_type = "AUTO"
            start = int(begin / stream.average_rate / stream.time_base)
            container.seek(start, stream=stream)
            wanted = (frame for frame in container.decode(stream) if (frame.pts or 0) >= start)
            decoded = list(islice(wanted, STROKE_FRAMES))
            return [decoded[index].to_image() for index in spread(self.settings.frames, len(decoded))]

    def _box(self, frames: list[Image.Image]) -> tuple[float, float, float, float]:
        """The best box, made at least a player's size."""
        stretch = (
            np.sqrt(frames[0].width / frames[0].height) if self.detector.config.model_type == "detr" else 1
        )
        side = self.settings.detector_size
        size = {"height": round(side / stretch), "width": round(side * stretch)}
        found = self.detector(**self.for_detector(frames, size=size, return_tensors="pt").to(self.device))
        sizes = [frame.size[::-1] for frame in frames]
        people = self.for_detector.post_process_object_detection(found, threshold=0, target_sizes=sizes)[0]
        left, top, right, bottom = people["boxes"][people["scores"].argmax()].tolist()
        return left, top, max(right, left + 300), max(bottom, top + 300)


@contextmanager
def first_release(path: Path, cuts: dict[str, StrokeCut], folder: Path) -> Iterator[Callable[[], None]]:
    """Has 0.1.0 extract the cuts, in a process that is loaded and waits."""
    spans = json.dumps({key: {"begin": cut.begin, "end": cut.end} for key, cut in cuts.items()})
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _FIRST_RELEASE, path, spans],
        env=os.environ | {"PYTHONPATH": str(Release.first(folder, None).source / "models")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:
        assert process.stdout and process.stdout.readline()

        def extract() -> None:
            assert process.stdin and process.stdout
            process.stdin.write(b"\n")
            assert int(process.stdout.readline()) == len(cuts)

        yield extract


def comparisons(device: torch.device) -> Iterator[SpeedComparison]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if device.type == "cuda":
            detector, pose = random_rt_detr(folder / "detector"), random_vitpose(folder / "pose")
            settings = StrokeFeatures(detector=detector, pose=pose, encoder=random_dinov2(folder / "encoder"))
        else:
            settings = StrokeFeatures(**PROFILES["cpu"]["features"])
        yield compare(settings, 48 if device.type == "cuda" else 4, device, folder)


def compare(settings: StrokeFeatures, strokes: int, device: torch.device, folder: Path) -> SpeedComparison:
    path = looped(source_footage(folder), 2 * strokes, folder / "match.mp4")
    begins = np.linspace(0, Video(path, path.name).frame_count - STROKE_FRAMES, strokes).astype(int).tolist()
    cuts = {str(begin): StrokeCut(begin=begin, end=begin + STROKE_FRAMES) for begin in begins}
    ours, plain = StrokeExtractor(settings, device), PlainExtractor(settings, device)
    few = begins[:4]

    def in_half_precision(begin: int) -> list[Any]:
        with torch.autocast(device.type, torch.float16):
            return plain.extract(path, begin)

    def on_all_cores() -> list[Any]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(in_half_precision, begins))

    ways: dict[str, Callable[[], object]] = {"plain": lambda: [plain.extract(path, begin) for begin in few]}
    with ExitStack() as stack:
        if device.type == "cuda":
            ways["best stock"] = on_all_cores
        else:
            ways["release 0.1.0"] = stack.enter_context(first_release(path, cuts, folder))
            earlier = StrokeExtractor(settings.without_file("landmarks"), device)
            ways["0.1.0's settings"] = lambda: list(earlier.extract([Recording(path, path.name, {}, cuts)]))
        ways["sidespin"] = lambda: list(ours.extract([Recording(path, path.name, {}, cuts)]))
        timings = time_ways(ways, device, 2)
    work = "Stroke extraction, 1080p, no pose file"
    return SpeedComparison(work, strokes, "clips", timings, {"plain": len(few) / strokes})
