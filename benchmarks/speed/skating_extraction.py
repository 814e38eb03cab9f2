"""Skating extraction from file to features, with sound; on CUDA also TimeSformer alone.

The CPU runs the `cpu` profile's pretrained encoders, and CUDA the paper's at full size with random weights.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

from benchmarks.speed.skating_footage import looped, source_footage
from benchmarks.speed.skating_stock import StockExtractor, StockPictures, decode_references
from benchmarks.speed.timing import SpeedComparison, time_ways
from sidespin_models.encoders.precision import fast_dtype, fastest_encoder
from sidespin_models.encoders.timesformer import TimeSformer
from sidespin_models.interface import Extracted, Recording
from sidespin_models.media.video import Video
from sidespin_models.recipe import Pretrained
from sidespin_models.skating.features.extraction import SkatingExtractor
from sidespin_models.skating.sample import RoutineCut
from sidespin_models.skating.settings import CPU_FEATURES, SkatingFeatures


def comparisons(device: torch.device) -> Iterator[SpeedComparison]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        source = source_footage(folder)
        if device.type == "cuda":
            settings = _papers_encoders(folder)
            yield _timesformer_alone(Path(settings.video_encoder.name), device)
            videos = [looped(source, 60, folder / "long.mp4")] * 14
            yield _extraction(settings, videos, looped(source, 10, folder / "short.mp4"), device)
        else:
            videos = [looped(source, 30, folder / "long.mp4")]
            sample = looped(source, 10, folder / "short.mp4")
            yield _extraction(SkatingFeatures(**CPU_FEATURES), videos, sample, device)


def _papers_encoders(folder: Path) -> SkatingFeatures:
    torch.manual_seed(0)
    timesformer = transformers.TimesformerModel(transformers.TimesformerConfig())
    timesformer.save_pretrained(folder / "timesformer")
    transformers.ASTModel(transformers.ASTConfig()).save_pretrained(folder / "ast")
    return SkatingFeatures(
        video_encoder=Pretrained(name=str(folder / "timesformer")),
        sound_encoder=Pretrained(name=str(folder / "ast")),
    )


def _extraction(
    settings: SkatingFeatures, paths: list[Path], sample: Path, device: torch.device
) -> SpeedComparison:
    """The plain way extracts only the `sample`."""
    extractor = SkatingExtractor(settings, device)
    recordings = [
        Recording(path, path.name, {}, {str(index): RoutineCut()}) for index, path in enumerate(paths)
    ]

    def extract() -> None:
        assert all(isinstance(result, Extracted) for result in extractor.extract(recordings))

    stock = StockExtractor(settings, device, fast_dtype(device))
    ways: dict[str, Callable[[], object]] = {
        "plain": partial(StockExtractor(settings, device, torch.float32).clip_by_clip, [sample]),
        "stock": partial(stock.batched, paths),
    }
    if settings.fast_decoding:
        ways["stock, in pieces"] = partial(stock.in_pieces, paths)
        ways["decoding alone"] = lambda: list(map(decode_references, paths))
    ways["sidespin"] = extract
    video = Video(paths[0], paths[0].name)
    work = f"Skating extraction, {video.height}p {video.codec}"
    seconds = video.seconds * len(paths)
    shares = {"plain": Video(sample, sample.name).seconds / seconds}
    return SpeedComparison(work, seconds, "seconds of video", time_ways(ways, device, repeats=2), shares)


def _timesformer_alone(folder: Path, device: torch.device) -> SpeedComparison:
    batches = torch.randint(256, (4, 32, 8, 224, 224, 3), dtype=torch.uint8, device=device)
    plain = StockPictures(folder, device, torch.float32)
    stock = StockPictures(folder, device, torch.bfloat16)
    ours = fastest_encoder("video encoder", partial(TimeSformer, folder, device), device)
    ways = {
        "plain": lambda: [plain(batch) for batch in batches],
        "best stock": lambda: [stock(batch) for batch in batches],
        "sidespin": lambda: [ours(batch).cpu() for batch in batches],
    }
    timings = time_ways(ways, device)
    exact = plain(batches[0])
    error = float((ours(batches[0]).cpu() - exact).norm() / exact.norm())
    return SpeedComparison(f"TimeSformer alone (error {error:.1e} against fp32)", 4 * 32, "runs", timings)
