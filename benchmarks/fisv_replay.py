"""Replays Fis-V's last 23 competitions in date order under the default gate.

First every version is approved, to count the competitions whose labels are questioned. Then only passes are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from rich.progress import track

from benchmarks.fisv_data import FisV, TrainedFolder, from_command_line, print_table
from sidespin.evaluation.gate import judge, served_fit
from sidespin.evaluation.label_review import Question, review
from sidespin.evaluation.results import ChampionResults, EvaluationResults, LabelResults
from sidespin.evaluation.splits import Split, split
from sidespin.evaluation.track_record import AnsweredCompetition, reviewed
from sidespin.interface.checks import Check, overall
from sidespin.interface.samples import Sample, Scored, grouped
from sidespin.interface.settings import GateSettings, SplitSettings
from sidespin.sports.skating import SKATING, metrics
from sidespin.training.assembly import SHARED_SAMPLES
from sidespin_models.skating.sample import RoutineScores

ROUNDS = 23
FIRST_FIT = 3
"""The track record begins with a fit on this many competitions."""


@dataclass(frozen=True)
class Champion:
    measured: TrainedFolder
    served: TrainedFolder


def answered(fisv: FisV, model: TrainedFolder, samples: Sequence[Sample]) -> AnsweredCompetition:
    first = samples[0]
    return AnsweredCompetition(first.competition, first.date, 0, True, fisv.scored(model, samples), None)


def rescaled(scored: Sequence[Scored]) -> list[Scored]:
    return [
        replace(one, targets=RoutineScores(tes=1.25 * one.targets.tes, pcs=1.25 * one.targets.pcs))
        for one in scored
    ]


def questions(scored: Sequence[Scored], record: Sequence[Sequence[Scored]]) -> list[Question | None]:
    """For the true labels, and for marks times 1.25."""
    return [review(SKATING, each, record) for each in (scored, rescaled(scored))]


def review_labels(fisv: FisV) -> list[dict]:
    """A row per competition, answered by a fit on all those before it."""
    names = list(grouped(fisv.samples, lambda sample: sample.competition))
    fits = track(fisv.rolling_fits(count := len(names) - FIRST_FIT), "Answering", count, transient=True)
    history = [answered(fisv, model, samples) for model, samples in fits]
    rows = []
    for each in list(reviewed(SKATING, history, approved=names))[-ROUNDS:]:
        true, wrong = questions(each.answered.scored, [other.scored for other in each.record])
        rows.append(
            {
                "competition": each.answered.name,
                "loss": metrics.losses(each.answered.scored).mean(),
                "questioned": bool(true),
                "caught": bool(wrong),
                "cause": true and true.cause,
            }
        )
    return rows


def champions_on(fisv: FisV, parts: Split, champions: Sequence[Champion]) -> list[ChampionResults]:
    results = []
    for version, champion in enumerate(champions, 1):
        unseen = [i for i, sample in enumerate(parts.test) if sample.content not in champion.measured.seen]
        answers = [one.answer for one in fisv.scored(champion.measured, [parts.test[i] for i in unseen])]
        results.append(ChampionResults(version=version, indices=unseen, answers=answers))
    return results


def checks_for(
    fisv: FisV,
    challenger: TrainedFolder,
    parts: Split,
    champions: list[ChampionResults],
    labels: LabelResults,
) -> list[Check]:
    seen = parts.train + parts.validation
    known = {sample.details["skater"].casefold() for sample in seen}
    results = EvaluationResults(
        samples=parts.test,
        answers=[one.answer for one in fisv.scored(challenger, parts.test)],
        baseline_answers=SKATING.baseline(seen, parts.test),
        other_baselines=SKATING.other_baselines(seen, parts.test),
        labels=labels,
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
    refit = fisv.fit(parts.train, parts.validation + parts.test, refit=True)
    shared = parts.train[-SHARED_SAMPLES:]
    blind = metrics.losses(SKATING.scored(shared, SKATING.baseline(parts.train, shared))).mean()
    served, _ = served_fit(error(fisv, measured, shared), error(fisv, refit, shared), blind)
    return Champion(measured, refit if served == "refit" else measured)


def error(fisv: FisV, model: TrainedFolder, samples: Sequence[Sample]) -> float:
    return metrics.losses(fisv.scored(model, samples)).mean()


def on_shuffled_labels(fisv: FisV, parts: Split, seed: int) -> TrainedFolder:
    seen = parts.train + parts.validation
    order = np.random.default_rng(seed).permutation(len(seen))
    shuffled = [s.model_copy(update={"targets": seen[i].targets}) for s, i in zip(seen, order, strict=True)]
    return fisv.fit(shuffled[: len(parts.train)], shuffled[len(parts.train) :])


def replay(fisv: FisV, shuffle: bool = True) -> list[dict]:
    """A row per round. The shuffled challenger is judged twice: as the real one is, and as a first model.

    A questioned competition holds back its own round. Its labels are true, so they then count as approved.
    """
    names = list(dict.fromkeys(sample.competition for sample in fisv.samples))
    champions: list[Champion] = []
    record: dict[str, list[Scored]] = {}
    rows = []
    for count in track(range(len(names) - ROUNDS + 1, len(names) + 1), "Replaying", transient=True):
        parts = split([s for s in fisv.samples if s.competition in names[:count]], SplitSettings(), "skater")
        challenger = fisv.fit(parts.train, parts.validation)
        *earlier, newest = grouped(parts.test, lambda sample: sample.competition).values()
        if not champions:
            record = {samples[0].competition: fisv.scored(challenger, samples) for samples in earlier}
        scored = fisv.scored(champions[-1].served if champions else challenger, newest)
        true, wrong = questions(scored, list(record.values()))
        record[names[count - 1]] = scored
        compared = champions_on(fisv, parts, champions)
        checks = checks_for(fisv, challenger, parts, compared, LabelResults(questions=[true] if true else []))
        row: dict = {
            "newest": names[count - 1],
            "verdict": overall(checks),
            "held by": ", ".join(check.name for check in checks if check.verdict != "pass"),
            "questioned": bool(true),
            "caught": bool(wrong),
        }
        if shuffle:
            shuffled = on_shuffled_labels(fisv, parts, seed=count)
            for column, rivals in (("shuffled", compared), ("shuffled, no champion", [])):
                row[column] = overall(checks_for(fisv, shuffled, parts, rivals, LabelResults()))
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


def print_questions(rows: Sequence[dict]) -> None:
    print_table(rows)
    questioned, caught = (sum(row[name] for row in rows) for name in ("questioned", "caught"))
    print(f"Of {len(rows)} true competitions {questioned} are questioned; with marks times 1.25, {caught}.")


def print_replay(rows: Sequence[dict]) -> None:
    print_questions(rows)
    table = pd.DataFrame(rows)
    for column in table.columns.intersection(["verdict", "shuffled", "shuffled, no champion"]):
        print(f"Passes under '{column}': {(table[column] == 'pass').sum()} of {ROUNDS}.")
    scored = table.dropna()
    for unit, weights in (("competition", None), ("routine", scored["next routines"])):
        ours, stale = (np.average(scored[name], weights=weights) for name in ("champion", "never retrained"))
        print(
            f"Absolute error on the next competition, mean by {unit}: {ours:.2f}, "
            f"against {stale:.2f} without retraining ({1 - ours / stale:.1%} lower)."
        )


def main() -> None:
    with from_command_line(__doc__) as fisv:
        print_questions(review_labels(fisv))
        print_replay(replay(fisv))


if __name__ == "__main__":
    main()
