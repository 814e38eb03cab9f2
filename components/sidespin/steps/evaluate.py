"""Scores the challenger, the champions and the baselines on test samples that they have not seen."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain

import numpy as np

from sidespin.evaluation.drift import pooled, thinned
from sidespin.evaluation.label_review import MIN_RECORD, Question, review
from sidespin.evaluation.results import ChampionResults, EvaluationResults, LabelResults
from sidespin.evaluation.track_record import reviewed
from sidespin.inference.bundle import FitName
from sidespin.interface.samples import Sample, Scored, grouped
from sidespin.runs.context import RunContext
from sidespin.runs.live_answers import answered_competitions, approved_competitions
from sidespin.runs.records import Evaluation
from sidespin.runs.state import RunState
from sidespin.runs.stored_model import StoredModel
from sidespin.settings import Settings
from sidespin_models.errors import InputError


def evaluate(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    if Evaluation.find(run.store, run.evaluation_key):
        return state
    opened = partial(StoredModel.open, run, device=run.plan.compute.device)
    with ExitStack() as stack:
        challenger, champion = stack.enter_context(opened(run.training_key)), None
        samples = challenger.unseen("measured", run.split_record.split.test, run.split_record.near_duplicates)
        scored = challenger.score("measured", samples)
        recipes, live = {}, None
        for version, training in run.champions.items():
            with opened(training) as model:
                recipes[version] = _champion(run, version, model, "measured", samples)
        if run.plan.champion:
            champion = stack.enter_context(opened(run.plan.champions[run.plan.champion]))
            live = _champion(run, run.plan.champion, champion, champion.training.served, samples)
        labels = _review_labels(run, challenger, champion)
        drift = {
            "train": _drift(challenger, thinned(challenger.split.train)),
            "test": _drift(challenger, samples),
        }

    learnt = challenger.split.train + challenger.split.validation
    results = EvaluationResults(
        samples=samples,
        answers=[one.answer for one in scored],
        baseline_answers=run.sport.baseline(learnt, samples),
        other_baselines=run.sport.other_baselines(learnt, samples),
        slices=_slices(run, learnt, samples),
        champion=recipes.pop(run.plan.champion or 0, None),
        former_champions=list(recipes.values()),
        live=live,
        labels=labels,
        held_out=run.split_record.split.method != "athlete",
    )
    values = run.sport.metrics.compute(scored) if samples else {}
    Evaluation(results=results, metrics=values, drift=drift).create(run.store, run.evaluation_key)
    return state


def _champion(
    run: RunContext, version: int, model: StoredModel, fit: FitName, samples: Sequence[Sample]
) -> ChampionResults:
    results = partial(ChampionResults, version=version)
    if (kind := model.bundle.manifest.kind) != run.selection.kind:
        return results(problem=f"it takes {kind}, and the test set is {run.selection.kind}.")
    unseen = model.unseen(fit, samples, run.split_record.near_duplicates)
    if not unseen:
        return results(problem="it has seen every test sample that its encoders can read.")
    try:
        scored = model.score(fit, unseen)
    except InputError as error:
        return results(problem=str(error))
    if problem := run.sport.metrics.incomparable(scored):
        return results(problem=problem)
    if not np.isfinite(run.sport.metrics.losses(scored)).all():
        return results(problem="some of its answers are not numbers.")
    places = {sample.content: index for index, sample in enumerate(samples)}
    return results(indices=[places[one.content] for one in unseen], answers=[one.answer for one in scored])


def _review_labels(run: RunContext, challenger: StoredModel, champion: StoredModel | None) -> LabelResults:
    """Review the labels that the challenger learnt and that nobody has approved, wherever they were split to.

    Each competition is answered by the best witness there is: a champion that had not learnt it; else the
    champion that learnt it with other labels; else the challenger's measured fit.
    """
    sport, samples = run.sport, challenger.split.samples
    approved = approved_competitions(run.store, run.plan.champions.values(), samples)
    new = grouped((one for one in samples if one.competition not in approved), lambda one: one.competition)
    history = answered_competitions(run.store, sport, samples)
    findings: dict[str, Question | None] = {
        each.answered.name: each.question
        for each in reviewed(sport, history, approved)
        if each.answered.name in new and len(each.record) >= MIN_RECORD
    }
    if pending := {name: rows for name, rows in new.items() if name not in findings}:
        tested = _by_competition(challenger.score("measured", challenger.readable(challenger.split.test)))
        witnessed = {one.name: one.scored for one in history if one.name in pending}
        if champion:
            witnessed = _relabelled(champion, list(chain(*pending.values()))) | witnessed
        rest = [one for name in pending.keys() - witnessed.keys() - tested.keys() for one in pending[name]]
        witnessed = (
            _by_competition(challenger.score("measured", challenger.readable(rest))) | tested | witnessed
        )
        for name in pending:
            record = [scored for other, scored in tested.items() if other != name]
            if name in witnessed and len(record) >= MIN_RECORD:
                findings[name] = review(sport, witnessed[name], record)
    names = [name for name in new if name in findings]
    return LabelResults(reviewed=names, questions=[found for name in names if (found := findings[name])])


def _relabelled(champion: StoredModel, samples: Sequence[Sample]) -> dict[str, list[Scored]]:
    learnt = {sample.content for sample in champion.split.train + champion.split.validation}
    with suppress(InputError):
        again = champion.readable([sample for sample in samples if sample.content in learnt])
        return _by_competition(champion.score("measured", again))
    return {}


def _by_competition(scored: Sequence[Scored]) -> dict[str, list[Scored]]:
    return grouped(scored, lambda one: one.competition)


def _slices(run: RunContext, learnt: Sequence[Sample], samples: Sequence[Sample]) -> list[dict[str, str]]:
    athlete = run.sport.athlete
    known = {sample.details[athlete].casefold() for sample in learnt if athlete in sample.details}
    slices = [run.sport.metrics.slices(run.sport.parse(sample)) for sample in samples]
    for groups, sample in zip(slices, samples, strict=True):
        if athlete in sample.details:
            groups[athlete] = "seen in training" if sample.details[athlete].casefold() in known else "unseen"
    return slices


def _drift(model: StoredModel, samples: Sequence[Sample]) -> dict[str, float]:
    pairs = zip(samples, model.drift(samples), strict=False)
    competitions = grouped(pairs, lambda pair: pair[0].competition)
    return {name: pooled(distance for _, distance in rows) for name, rows in competitions.items()}
