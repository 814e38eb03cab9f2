"""Skating extraction as it is written with the libraries alone: the baselines of `skating_extraction`.

All ways run the encoders that sidespin runs, on as many frames per run, with 5 s of context for Whisper.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
import timm
import torch
import transformers
from av.video.reformatter import VideoReformatter
from torch import Tensor

from sidespin_models.encoders.loading import TIMM, load_transformer, model_type
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.media.audio import SAMPLE_RATE
from sidespin_models.skating.features.extraction import CLIP_SECONDS, ClipGrid
from sidespin_models.skating.settings import SkatingFeatures

_APPROXIMATE = {"skip_frame": "noref", "skip_loop_filter": "all"}


class StockPictures:
    """transformers' TimeSformer or timm's ResNet, as loaded."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.per_frame = model_type(folder) == TIMM
        if self.per_frame:
            network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
            self.network = network.to(device, dtype, memory_format=torch.channels_last)
            mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        else:
            self.network = load_transformer(folder).to(device, dtype)
            mean, std = [0.45] * 3, [0.225] * 3
        self.mean, self.std = torch.tensor(mean, device=device), torch.tensor(std, device=device)
        if device.type == "cuda" and dtype != torch.float32:
            self.network.compile()

    @torch.no_grad()
    def __call__(self, runs: Tensor) -> Tensor:
        """uint8 [runs, frames, size, size, 3] to [runs, width]."""
        pixels = ((runs.to(self.device) / 255 - self.mean) / self.std).to(self.dtype).permute(0, 1, 4, 2, 3)
        if self.per_frame:
            return self.network(pixels.flatten(0, 1)).unflatten(0, runs.shape[:2]).mean(1).cpu()
        return self.network(pixels).last_hidden_state[:, 0].cpu()


class StockSound:
    """transformers' AST or Whisper encoder, behind its own preprocessor."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.whisper = model_type(folder) == "whisper"
        if self.whisper:
            self.processor = transformers.WhisperFeatureExtractor(chunk_length=round(CLIP_SECONDS))
            network = load_transformer(folder, max_source_positions=250, ignore_mismatched_sizes=True).encoder
        else:
            self.processor, network = transformers.ASTFeatureExtractor(), load_transformer(folder)
        self.network = network.to(device, dtype)

    def spectrograms(self, sound: np.ndarray, starts: Sequence[float]) -> Tensor:
        clips = [sound[round(start * SAMPLE_RATE) :][: round(CLIP_SECONDS * SAMPLE_RATE)] for start in starts]
        inputs = self.processor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return inputs[self.processor.model_input_names[0]]

    @torch.no_grad()
    def __call__(self, spectrograms: Tensor) -> Tensor:
        output = self.network(spectrograms.to(self.device, self.dtype))
        return (output.last_hidden_state.mean(1) if self.whisper else output.pooler_output).cpu()


class StockExtractor:
    def __init__(self, settings: SkatingFeatures, device: torch.device, dtype: torch.dtype) -> None:
        assert settings.sound_encoder
        self.settings = settings
        self.batch = 32 if device.type == "cuda" else 16
        self.pictures = StockPictures(weights_folder(settings.video_encoder), device, dtype)
        self.sound = StockSound(weights_folder(settings.sound_encoder), device, dtype)

    def clip_by_clip(self, paths: Sequence[Path]) -> list[list[Tensor]]:
        """The plain way: seek to each clip, decode it and encode it."""
        features = []
        for path in paths:
            grid, sound = _grid(path), _sound(path)
            times = grid.frame_times(self.settings.frames_per_run)
            for runs, start in zip(grid.clips, grid.starts, strict=True):
                seen = self.pictures(self._runs(path, times[runs], "SLICE"))
                features.append([seen, self.sound(self.sound.spectrograms(sound, [start]))])
        return features

    def batched(self, paths: Sequence[Path]) -> list[list[Tensor]]:
        """The usual fast way: decode each video once on all cores beside the encoders, and share the runs."""

        def load(path: Path) -> tuple[Tensor, Tensor]:
            grid = _grid(path)
            runs = self._runs(path, grid.frame_times(self.settings.frames_per_run), "AUTO")
            return runs, self.sound.spectrograms(_sound(path), grid.starts.tolist())

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return [
                [
                    torch.cat([self.pictures(batch) for batch in runs.split(self.batch)]),
                    torch.cat([self.sound(batch) for batch in spectrograms.split(self.batch)]),
                ]
                for runs, spectrograms in pool.map(load, paths)
            ]

    def in_pieces(self, paths: Sequence[Path]) -> list[list[Tensor]]:
        """The same, with a piece of the video for each core, and only its reference frames, not deblocked."""
        features, cores = [], os.cpu_count() or 1
        with ThreadPoolExecutor(cores) as pool:
            for path in paths:
                grid = _grid(path)
                pieces = np.array_split(grid.frame_times(self.settings.frames_per_run), cores)
                runs = pool.map(partial(self._runs, path, threading="NONE", approximate=True), pieces)
                spectrograms = self.sound.spectrograms(_sound(path), grid.starts.tolist())
                heard = [self.sound(batch) for batch in spectrograms.split(self.batch)]
                seen = [self.pictures(batch) for piece in runs for batch in piece.split(self.batch)]
                features.append([torch.cat(seen), torch.cat(heard)])
        return features

    def _runs(self, path: Path, times: np.ndarray, threading: str, approximate: bool = False) -> Tensor:
        """Centre crops of landscape footage at times [runs, frames]."""
        size, scaler, crops = self.settings.size, VideoReformatter(), []
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.thread_type = threading
            if approximate:
                stream.thread_count = 1
                stream.codec_context.options = dict(_APPROXIMATE)
            width = size * stream.width // stream.height
            period = 1 / float(stream.average_rate or 25)
            container.seek(int(times[0, 0] * av.time_base))
            frames = container.decode(stream)
            frame = next(frames)
            for time in times.ravel():
                while frame.time + period <= time + 1e-3 and (later := next(frames, None)):
                    frame = later
                picture = scaler.reformat(frame, width, size, "rgb24", threads=1).to_ndarray()
                crops.append(picture[:, (width - size) // 2 :][:, :size])
        return torch.from_numpy(np.stack(crops)).unflatten(0, times.shape)


def decode_references(path: Path) -> None:
    """What no way can do without. The cores take turns from keyframe to keyframe, and keep no picture."""
    cores = os.cpu_count() or 1

    def decode(lane: int) -> None:
        with av.open(path) as container:
            stream, keyframes = container.streams.video[0], 0
            stream.thread_count = 1
            stream.codec_context.options = dict(_APPROXIMATE)
            for packet in container.demux(stream):
                keyframes += packet.is_keyframe
                if keyframes % cores == lane:
                    packet.decode()

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(decode, range(cores)))


def _grid(path: Path) -> ClipGrid:
    with av.open(path) as container:
        return ClipGrid.covering((container.duration or 0) / av.time_base)


def _sound(path: Path) -> np.ndarray:
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with av.open(path) as container:
        blocks = [block for frame in container.decode(audio=0) for block in resampler.resample(frame)]
    return np.concatenate([block.to_ndarray()[0] for block in blocks]).astype(np.float32) / 32768
