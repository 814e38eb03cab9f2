"""Made-up samples of both sports, answered by models of a chosen quality."""

import datetime
from typing import NamedTuple

import numpy as np

from sidespin.interface.samples import Sample
from sidespin_models.strokes.taxonomy import STROKES

MEMBERS = ("super_image", "multi_task", "three_classifiers", "keypoints", "ensemble_03")


class Answered(NamedTuple):
    """As an evaluation stores them."""

    samples: list[Sample]
    answers: list[dict]


def sample(competition="event", video="a.mp4", details=None, **targets):
    return Sample(
        competition=competition,
        date=datetime.date(2024, 3, 2),
        video=video,
        where="labels.csv line 2",
        content=f"{competition}/{video}",
        files={},
        kind="video",
        cut={},
        targets=targets,
        details=details or {},
    )


def routine_answer(tes, pcs, shares=(0.5, 0.5)):
    timeline = [{"clip": i, "start": 2.0 * i, "tes": tes * s, "pcs": pcs * s} for i, s in enumerate(shares)]
    return {"scores": {"tes": tes, "pcs": pcs}, "timeline": timeline, "warnings": []}


def routines(competitions, each=8, error=3.0, name="Skater"):
    """The same routines for any `error`."""
    generator = np.random.default_rng(0)
    samples, answers = [], []
    for competition in competitions:
        for number in range(each):
            tes, pcs = generator.normal([32, 28], [6, 4]).tolist()
            details = {"skater": f"{name} {number:02}", "discipline": "women", "segment": "short"}
            samples.append(sample(competition, f"{number}.mp4", details, tes=tes, pcs=pcs))
            guess = ([tes, pcs] + error * generator.normal(size=2)).tolist()
            answers.append(routine_answer(*guess, generator.dirichlet(np.full(60, 20)).tolist()))
    return Answered(samples, answers)


def stroke_answer(probabilities, members=None):
    label = max(probabilities, key=probabilities.get)
    return {"label": label, "probabilities": probabilities, "members": members or {}, "warnings": []}


def strokes(competitions, each=20, skill=3.5, labels=STROKES, seed=0):
    """The same strokes for any `skill`; at 0 the answers are blind guesses."""
    generator = np.random.default_rng(seed)

    def guess(truth, sharpness):
        odds = np.exp(
            1.5 * generator.normal(size=len(labels)) + sharpness * (np.arange(len(labels)) == truth)
        )
        return dict(zip(labels, (odds / odds.sum()).tolist(), strict=True))

    samples, answers = [], []
    for competition in competitions:
        for number, truth in enumerate(generator.integers(len(labels), size=each)):
            samples.append(sample(competition, f"{number}.mp4", label=labels[truth]))
            members = {member: guess(truth, 0.7 * skill) for member in MEMBERS}
            answers.append(stroke_answer(guess(truth, skill), members))
    return Answered(samples, answers)
