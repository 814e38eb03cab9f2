"""Track records of made-up answers, and the mistakes that a sheet can hold."""

from dataclasses import replace

import numpy as np

from sidespin.evaluation.track_record import AnsweredCompetition
from sidespin.interface.samples import grouped


def history(sport, answered):
    competitions = grouped(sport.scored(*answered), lambda one: one.competition)
    return [
        AnsweredCompetition(name, answered.samples[0].date, 1, True, _numbered(scored), 1.0)
        for name, scored in competitions.items()
    ]


def _numbered(scored):
    return [replace(one, where=f"labels.csv line {line}") for line, one in enumerate(scored, start=2)]


def relabelled(scored, change):
    return [replace(one, targets=one.targets.model_copy(update=change(one.targets))) for one in scored]


def shifted(scored, down):
    order = np.roll(np.arange(len(scored)), down)
    return [replace(one, targets=scored[index].targets) for one, index in zip(scored, order, strict=True)]
