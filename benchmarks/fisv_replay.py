"""Replays Fis-V's last 23 competitions in date order under the default gate, approving each pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from rich.progress import track

from benchmarks.fisv_data import RECIPE, FisV, TrainedFolder, from_command_line, print_table
from sidespin.evaluation.gate import judge
from sidespin.evaluation.results import ChampionResults, EvaluationResults
from sidespin.evaluation.splits import Split, split
from sidespin.interface.checks import Check, overall
from sidespin.interface.samples import Sample
from sidespin.interface.settings import GateSettings, SplitSettings
from sidespin.sports.skating import SKATING, metrics

ROUNDS = 23


@dataclass(frozen=True)
class Champion:
    measured: TrainedFolder
    served: TrainedFolder


def champions_on(fisv: FisV, parts: Split, champions: Sequence[Champion]) -> list[ChampionResults]:
    results = []
    for version, champion in enumerate(champions, 1):
        unseen = [i for i, sample in enumerate(parts.test) if sample.content not in champion.measured.seen]
        answers = [one.answer for one in fisv.scored(champion.measured, [parts.test[i] for i in unseen])]
        results.append(ChampionResults(version=version, indices=unseen, answers=answers))
    return results


def checks_for(
    fisv: FisV, challenger: TrainedFolder, parts: Split, champions: list[ChampionResults]
) -> list[Check]:
    seen = parts.train + parts.validation
    known = {sample.details["skater"].casefold() for sample in seen}
    results = EvaluationResults(
        samples=parts.test,
        answers=[one.answer for one in fisv.scored(challenger, parts.test)],
        baseline_answers=SKATING.baseline(seen, parts.test),
        slices=[
            metrics.slices(SKATING.parse(s))
            | {"skater": "seen" if s.details["skater"].casefold() in known else "unseen"}
            for s in parts.test
        ],
        champion=champions[-1] if champions else None,
        former_champions=champions[:-1],
    )
    return judge(results, SKATING, GateSettings())


def promoted(fisv: FisV, measured: TrainedFolder, parts: Split) -> Champion:
    """The refit is served unless it is worse on the test set."""
    refit = fisv.fit(RECIPE, parts.train + parts.validation + parts.test, measured=measured)
    return Champion(measured, min(refit, measured, key=lambda model: error(fisv, model, parts.test)))


def error(fisv: FisV, model: TrainedFolder, samples: Sequence[Sample]) -> float:
    return metrics.losses(fisv.scored(model, samples)).mean()


def on_shuffled_labels(fisv: FisV, parts: Split, seed: int) -> TrainedFolder:
    seen = parts.train + parts.validation
    order = np.random.default_rng(seed).permutation(len(seen))
    shuffled = [s.model_copy(update={"targets": seen[i].targets}) for s, i in zip(seen, order, strict=True)]
    return fisv.fit(RECIPE, shuffled[: len(parts.train)], shuffled[len(parts.train) :])


def replay(fisv: FisV) -> list[dict]:
    """A row per round. The shuffled challenger is judged twice: as the real one is, and as a first model."""
    names = list(dict.fromkeys(sample.competition for sample in fisv.samples))
    champions: list[Champion] = []
    rows = []
    for count in track(range(len(names) - ROUNDS + 1, len(names) + 1), "Replaying", transient=True):
        parts = split([s for s in fisv.samples if s.competition in names[:count]], SplitSettings(), "skater")
        challenger = fisv.fit(RECIPE, parts.train, parts.validation)
        compared = champions_on(fisv, parts, champions)
        checks = checks_for(fisv, challenger, parts, compared)
        shuffled = on_shuffled_labels(fisv, parts, seed=count)
        row: dict = {
            "newest": names[count - 1],
            "verdict": overall(checks),
            "held by": ", ".join(check.name for check in checks if check.verdict != "pass"),
            "shuffled": overall(checks_for(fisv, shuffled, parts, compared)),
            "shuffled, no champion": overall(checks_for(fisv, shuffled, parts, [])),
        }
        if row["verdict"] == "pass":
            champions.append(promoted(fisv, challenger, parts))
        coming = [sample for sample in fisv.samples if sample.competition in names[count : count + 1]]
        if coming and champions:
            row |= {
                "next routines": len(coming),
                "champion": error(fisv, champions[-1].served, coming),
                "never retrained": error(fisv, champions[0].served, coming),
            }
        rows.append(row)
    return rows


def main() -> None:
    with from_command_line(__doc__) as fisv:
        rows = replay(fisv)
    print_table(rows)
    table = pd.DataFrame(rows)
    for column in ("verdict", "shuffled", "shuffled, no champion"):
        print(f"Passes under '{column}': {(table[column] == 'pass').sum()} of {ROUNDS}.")
    scored = table.dropna()
    for unit, weights in (("competition", None), ("routine", scored["next routines"])):
        ours, stale = (np.average(scored[name], weights=weights) for name in ("champion", "never retrained"))
        print(
            f"Absolute error on the next competition, mean by {unit}: {ours:.2f}, "
            f"against {stale:.2f} without retraining ({1 - ours / stale:.1%} lower)."
        )


if __name__ == "__main__":
    main()
