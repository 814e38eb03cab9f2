"""Predicts each of Fis-V's last competitions from those before it, and counts coverage and refusals."""

from collections.abc import Sequence

import numpy as np

from benchmarks.fisv_data import RECIPE, from_command_line, print_table
from benchmarks.junk import FEATURES, refusals
from sidespin.sports.skating.metrics import ScoredRoutine
from sidespin_models.skating.ensemble import SkatingEnsemble

COMPETITIONS = 23


def interval_figures(scored: Sequence[ScoredRoutine], name: str) -> dict[str, object]:
    marks = [one.targets.model_dump() | {"total": one.targets.tes + one.targets.pcs} for one in scored]
    truth = np.array([each[name] for each in marks])
    low, high = np.array([getattr(one.answer.intervals, name) for one in scored]).T
    covered = np.mean((low <= truth) & (truth <= high))
    return {"Score": name, "Covered": f"{covered:.1%}", "Mean half-width": np.mean(high - low) / 2}


def main() -> None:
    with from_command_line(__doc__) as fisv:
        names = list(dict.fromkeys(sample.competition for sample in fisv.samples))
        random, scored = np.random.default_rng(0), []
        concerns: dict[str, list] = {kind: [] for kind in ("real", *FEATURES)}
        for index in range(len(names) - COMPETITIONS, len(names)):
            trained = fisv.fit(RECIPE, [one for one in fisv.samples if one.competition in names[:index]])
            model = SkatingEnsemble.load(trained.folder, fisv.device)
            samples = [one for one in fisv.samples if one.competition == names[index]]
            scored += fisv.scored(trained, samples)
            routines = [fisv.features(sample)["video"] for sample in samples]
            concerns["real"] += [model.concerns({"video": steps}) for steps in routines]
            for kind, make in FEATURES.items():
                concerns[kind].append(model.concerns({"video": make(routines[0], random).astype(np.float32)}))
    print_table([interval_figures(scored, name) for name in ("tes", "pcs", "total")])
    print_table([refusals(kind, found) for kind, found in concerns.items()])


if __name__ == "__main__":
    main()
