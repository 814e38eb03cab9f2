"""Predicts each of Fis-V's last competitions from those before it, for errors, coverage and refusals."""

from collections.abc import Sequence

import numpy as np

from benchmarks.fisv_data import figures, from_command_line, print_table
from benchmarks.junk import FEATURES, refusals
from sidespin.sports.skating.metrics import ScoredRoutine
from sidespin_models.skating.ensemble import SkatingEnsemble
from sidespin_models.skating.sample import RoutineDetails

COMPETITIONS = 23
SCORES = ("tes", "pcs", "total")
MODELS = {"Ridge alone": (1.0, False), "Default": (None, False), "With form": (None, True)}
"""The ridge's share, and whether the skaters' form is used."""
BLOCKS = (1, 4, 16)


def interval_figures(scored: Sequence[ScoredRoutine], name: str) -> dict[str, object]:
    marks = [one.targets.model_dump() | {"total": one.targets.tes + one.targets.pcs} for one in scored]
    truth = np.array([each[name] for each in marks])
    low, high = np.array([getattr(one.answer.intervals, name) for one in scored]).T
    covered = np.mean((low <= truth) & (truth <= high))
    return {"Score": name, "Covered": f"{covered:.1%}", "Mean half-width": np.mean(high - low) / 2}


def shuffling_gains(model: SkatingEnsemble, steps: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The points that a routine gains when blocks of its steps are shuffled, for each size of block."""
    videos = [steps]
    for size in BLOCKS:
        blocks = np.array_split(steps, len(steps) // size)
        videos.append(np.concatenate([blocks[place] for place in random.permutation(len(blocks))]))
    answers = model.predict(({"video": video}, RoutineDetails()) for video in videos)
    real, *shuffled = (answer.scores.tes + answer.scores.pcs for answer in answers)
    return np.array(shuffled) - real


def main() -> None:
    with from_command_line(__doc__) as fisv:
        random = np.random.default_rng(0)
        scored: dict[str, list] = {name: [] for name in MODELS}
        concerns: dict[str, list] = {kind: [] for kind in ("real", *FEATURES)}
        gains = []
        for trained, samples in fisv.rolling_fits(COMPETITIONS):
            for name, (ridge_share, form) in MODELS.items():
                scored[name] += fisv.scored(trained, samples, ridge_share, form)
            model = fisv.load(trained)
            routines = [fisv.features(sample)["video"] for sample in samples]
            concerns["real"] += [model.concerns({"video": steps}) for steps in routines]
            for kind, make in FEATURES.items():
                concerns[kind].append(model.concerns({"video": make(routines[0], random).astype(np.float32)}))
            gains += [shuffling_gains(model, steps, random) for steps in routines]
    print_table([{"Model": name} | figures(each) for name, each in scored.items()])
    for model_name in ("Default", "With form"):
        print_table([{"Model": model_name} | interval_figures(scored[model_name], name) for name in SCORES])
    print_table(
        [
            {"Shuffled in blocks of": block, "Mean gain": np.mean(each), "Higher": f"{np.mean(each > 0):.0%}"}
            for block, each in zip(BLOCKS, np.transpose(gains), strict=True)
        ]
    )
    print_table([refusals(kind, found) for kind, found in concerns.items()])


if __name__ == "__main__":
    main()
