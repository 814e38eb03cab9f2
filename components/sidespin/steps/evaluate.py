"""Scores the challenger, the champions and the baselines on test samples that they have not seen."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain

import numpy as np

from sidespin.evaluation.drift import pooled, thinned
from sidespin.evaluation.label_review import MIN_RECORD, Question, review
from sidespin.evaluation.results import ChampionResults, EvaluationResults, LabelResults
from sidespin.evaluation.track_record import reviewed
from sidespin.hashing import digest
from sidespin.inference.bundle import FitName
from sidespin.interface.samples import Labelled, Sample, Scored, grouped
from sidespin.runs.context import RunContext
from sidespin.runs.live_answers import answered_competitions, approved_competitions, unapproved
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

    Each row is answered by the best witness there is: live weights that had not learnt it; else the
    champion's measured fit; else the challenger's. Approved rows stay out, as they would hide a few new ones.
    """
    sport, samples = run.sport, challenger.split.samples
    fresh = unapproved(run.store, run.plan.champions.values(), samples)
    new = {_row(sport.parse(sample)): sample for sample in fresh}
    history = answered_competitions(run.store, sport, samples)
    pending, questions = dict(new), dict[str, Question]()

    def judge(scored: Sequence[Scored], record: Sequence[Sequence[Scored]]) -> None:
        rows = {row: one for one in scored if (row := _row(one)) in new}
        if not rows or len(record) < MIN_RECORD:
            return
        if question := review(sport, list(rows.values()), record):
            questions.setdefault(question.competition, question)
        for row in rows:
            pending.pop(row, None)

    for each in reviewed(sport, history, approved_competitions(samples, fresh)):
        judge(each.answered.scored, [other.scored for other in each.record])
    if pending:
        tested = challenger.score("measured", challenger.readable(challenger.split.test))
        kept = list(chain.from_iterable(one.scored for one in history))
        witnessed = _witnessed(pending, kept, champion, challenger, tested)
        record = _by_competition(tested)
        for name, scored in _by_competition(witnessed).items():
            judge(scored, [rows for other, rows in record.items() if other != name])
    names = dict.fromkeys(sample.competition for sample in fresh)
    unjudged = {sample.competition for sample in pending.values()} - questions.keys()
    return LabelResults(
        reviewed=[name for name in names if name not in unjudged],
        questions=[questions[name] for name in names if name in questions],
    )


def _witnessed(
    pending: Mapping[str, Sample],
    kept: Sequence[Scored],
    champion: StoredModel | None,
    challenger: StoredModel,
    tested: Sequence[Scored],
) -> list[Scored]:
    """An answer for each row: a kept one, else the champion's, else the challenger's."""
    answers = {_row(one): one for one in kept}

    def ask(model: StoredModel) -> dict[str, Scored]:
        rest = [sample for row, sample in pending.items() if row not in answers]
        return {_row(one): one for one in model.score("measured", model.readable(rest))}

    if champion:
        with suppress(InputError):
            answers |= ask(champion)
    answers = {_row(one): one for one in tested} | answers
    answers |= ask(challenger)
    return [answers[row] for row in pending if row in answers]


def _row(one: Labelled) -> str:
    return digest(one.competition, one.video, one.cut.model_dump(mode="json"))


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
