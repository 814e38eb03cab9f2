"""Time and peak memory of finding and naming the strokes of a long match, with the `cpu` profile.

python -m benchmarks.rallies_streaming FOLDER VIDEO [--minutes 5 60]

The rally model is that of the first fold of `rallies_crossval FOLDER`, with which it shares its cache. The
strokes model learns synthetic clips, since its speed does not depend on what it knows. VIDEO is looped, and
each length is analysed by a fresh process, with decoding in a child of it as in `predict`.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.fisv_data import print_table
from benchmarks.rallies_crossval import CACHE, CPU, FOLDS, fit, matches_in
from benchmarks.rallies_data import FeatureCache
from benchmarks.speed.skating_footage import looped
from benchmarks.strokes_crossval import extract_event
from sidespin.hashing import digest
from sidespin.sports.rallies import RALLIES
from sidespin.sports.strokes import STROKES
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.screening import ScreenedVideo
from sidespin_models.rallies import family
from sidespin_models.rallies.features.extraction import RallyExtractor
from sidespin_models.rallies.sample import RallyCut
from sidespin_models.rallies.settings import RalliesRecipe
from sidespin_models.strokes import family as strokes
from sidespin_models.strokes import synthetic
from sidespin_models.strokes.features.extraction import StrokeExtractor
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe

NAMING = StrokesRecipe.model_validate(PROFILES["cpu"])
_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def strokes_model(cache: Path) -> Path:
    folder = cache / digest(NAMING.features)
    synthetic.render(folder / "clips", 1)
    return fit(
        STROKES, NAMING, extract_event(folder / "clips", strokes.extractor(NAMING, CPU), folder), cache
    )


def analyse(path: Path, recipe: RalliesRecipe, finder: Path, namer: Path | None) -> dict[str, float]:
    began = time.perf_counter()
    extractor, model = RallyExtractor(recipe.features, CPU), family.load(finder, recipe, CPU)
    naming = (StrokeExtractor(NAMING.features, CPU), strokes.load(namer, NAMING, CPU)) if namer else None
    loaded, before = time.perf_counter(), time.process_time()
    with closing(DecoderPool()) as decoders:
        video = ScreenedVideo(path, path.name, RALLIES.footage, decoders)
        answer = model.stream(extractor, video, RallyCut(), naming, lambda seconds: None)
    decoder = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "minutes": video.seconds / 60,
        "strokes": len(answer.strokes),
        "named": sum(stroke.label is not None for stroke in answer.strokes),
        "loading, s": loaded - began,
        "time / length": (time.perf_counter() - loaded) / video.seconds,
        "CPU time / length": (time.process_time() - before + decoder.ru_utime + decoder.ru_stime)
        / video.seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MEGABYTE,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("video", type=Path, metavar="VIDEO")
    parser.add_argument("--minutes", type=float, nargs="+", default=[5, 60])
    parser.add_argument("--settings", default="{}", help='JSON, such as {"features": {"tracking": null}}')
    parser.add_argument("--no-names", action="store_true")
    parser.add_argument("--cache", type=Path, default=CACHE)
    arguments = parser.parse_args()

    recipe = RalliesRecipe.model_validate_json(arguments.settings)
    cache, matches = FeatureCache(recipe, arguments.cache), matches_in(arguments.folder)
    train = [each for match in matches if match not in matches[::FOLDS] for each in cache.match(match)]
    # A process that this one started itself would inherit its peak memory.
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as fresh,
    ):
        finder = fit(RALLIES, recipe, train, arguments.cache)
        namer = None if arguments.no_names else strokes_model(arguments.cache)
        rows = []
        for minutes in arguments.minutes:
            path = looped(arguments.video, minutes * 60, Path(folder, "match.mp4"))
            rows.append(fresh.submit(analyse, path, recipe, finder, namer).result())
    print_table([row | {"memory / first": row["peak MB"] / rows[0]["peak MB"]} for row in rows])


if __name__ == "__main__":
    main()
