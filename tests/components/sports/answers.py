"""Made-up samples of each sport, answered by models of a chosen quality."""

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


def rally_answer(times, sides=None, seconds=20.0, labels=None):
    """Players take turns unless `sides` says otherwise, and a pause of 3 s ends a rally."""
    rallies = np.cumsum(np.diff(times, prepend=-np.inf) > 3).tolist()
    found = [
        {"time": time, "side": ("left", "right")[number % 2], "rally": rallies[number]}
        | {"confidence": 0.5 + 0.007 * (number * 37 % 70)}
        | ({"side": sides[number]} if sides else {})
        | ({"label": labels[number], "label_confidence": 0.9 - 0.005 * (number % 70)} if labels else {})
        for number, time in enumerate(times)
    ]
    return {"strokes": found, "seconds": seconds, "warnings": []}


def rallies(competitions, each=6, points=2, slips=0.15, seed=0):
    """Videos of some points each. The model misses a share `slips` of the strokes, and invents as many."""
    play, model = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    samples, answers = [], []
    for competition in competitions:
        for number in range(each):
            starts = 10 * np.arange(points)[:, None] + play.uniform(0, 2, (points, 1))
            times = (starts + play.uniform(0.4, 0.9, (points, 5)).cumsum(axis=1)).ravel().round(2).tolist()
            labelled = [
                {"time": time, "side": ("left", "right")[turn % 2]} for turn, time in enumerate(times)
            ]
            samples.append(sample(competition, f"{number}.mp4", strokes=labelled, seconds=10.0 * points))
            found = sorted(
                (model.uniform(0, 10 * points) if model.random() < slips else model.normal(time, 0.04), side)
                for time, side in (stroke.values() for stroke in labelled)
            )
            answers.append(rally_answer(*zip(*found, strict=True), seconds=10.0 * points))
    return Answered(samples, answers)
