"""Has the live weights answer new samples, and reads their answers back beside today's labels."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from sidespin.evaluation.drift import pooled
from sidespin.evaluation.leakage import unseen
from sidespin.evaluation.results import StoredAnswer
from sidespin.evaluation.track_record import AnsweredCompetition, CompetitionRecord, track_record
from sidespin.hashing import digest
from sidespin.inference.bundle import FitName
from sidespin.interface.samples import Sample
from sidespin.interface.sport import Sport
from sidespin.notifications import notify
from sidespin.runs.context import RunContext
from sidespin.runs.records import Selection, TrainedModel
from sidespin.runs.stored_model import StoredModel
from sidespin.storage.base import Store
from sidespin.storage.keys import alerts_key, answer_key, answers_key
from sidespin.storage.records import Record

log = logging.getLogger(__name__)


class KeptAnswers(Record, folder="monitor/answers", rebuildable=True):
    """A champion's answers for samples that it had not learnt. It needs nothing else, and `gc` leaves it."""

    version: int
    live: bool
    """False for the measured fit on its own test set."""
    recency: tuple[int, int]
    """That of the plan whose run asked."""
    answers: dict[str, StoredAnswer]
    drift: dict[str, float]
    """Both by `answer_key`, so that they outlive a correction of the labels."""


def unanswered(run: RunContext, champion: StoredModel) -> list[Sample]:
    """The samples that the live weights have neither answered nor, as far as hashes tell, learnt."""
    samples, manifest = run.selection.samples, champion.bundle.manifest
    kept = (one for one in _kept(run.store, run.sport) if one.live and one.version == run.plan.champion)
    answered = {key for one in kept for key in one.answers}
    footage = [sample.footage(run.sport.span) for sample in samples]
    new = [samples[index] for index in unseen(footage, manifest.seen[manifest.served], ())]
    # A few rows that its own training held out or set aside say little about their competition.
    known = {answer_key(sample) for sample in Selection.load(run.store, champion.training.selection).samples}
    sizes, unlearnt = (Counter(sample.competition for sample in each) for each in (samples, new))
    return [
        sample
        for sample in new
        if (key := answer_key(sample)) not in answered
        and (key not in known or 2 * unlearnt[sample.competition] >= sizes[sample.competition])
    ]


def keep_answers(run: RunContext, champion: StoredModel, samples: Sequence[Sample]) -> None:
    """The champion's measured fit also answers what of its test set the record lacks, to start one."""
    served = champion.bundle.manifest.served
    if not (samples := champion.unseen(served, samples, None)):
        return
    on_record = {key for one in _kept(run.store, run.sport) for key in one.answers}
    tested = [
        sample for sample in champion.readable(champion.split.test) if answer_key(sample) not in on_record
    ]
    _keep(run, champion, "measured", tested, live=False)
    _keep(run, champion, served, samples, live=True)
    log.info("The live version %d has answered %d new %ss.", run.plan.champion, len(samples), run.sport.noun)


def _keep(
    run: RunContext, champion: StoredModel, fit: FitName, samples: Sequence[Sample], live: bool
) -> None:
    if not samples or run.plan.champion is None:
        return
    keys = [answer_key(sample) for sample in samples]
    KeptAnswers(
        version=run.plan.champion,
        live=live,
        recency=run.plan.recency,
        answers={key: one.answer for key, one in zip(keys, champion.score(fit, samples), strict=True)},
        drift=dict(zip(keys, champion.drift(samples), strict=False)),
    ).create(run.store, answers_key(run.sport.name, run.plan.champion, live, keys))


def answered_competitions(store: Store, sport: Sport, samples: Sequence[Sample]) -> list[AnsweredCompetition]:
    """The kept answers for these samples, by version and competition, in the order of answering."""
    keyed = [(answer_key(sample), sample) for sample in samples]
    rows: dict[tuple[int, bool, str], dict[str, tuple[Sample, KeptAnswers]]] = {}
    for kept in _kept(store, sport):
        for key, sample in keyed:
            if key in kept.answers:
                rows.setdefault((kept.version, kept.live, sample.competition), {})[key] = sample, kept
    history = []
    for (version, live, name), found in rows.items():
        answered = [sample for sample, _ in found.values()]
        drift = [kept.drift[key] for key, (_, kept) in found.items() if key in kept.drift]
        scored = sport.scored(answered, (kept.answers[key] for key, (_, kept) in found.items()))
        history.append(
            AnsweredCompetition(
                name, answered[0].date, version, live, scored, pooled(drift) if drift else None
            )
        )
    return history


def unapproved(store: Store, trainings: Iterable[str], samples: Sequence[Sample]) -> list[Sample]:
    """The samples that went into none of the trainings with the labels that they have here."""
    selections = {training.selection for training in TrainedModel.load_all(store, list(trainings))}
    approved = {_labelled(one) for name in selections for one in Selection.load(store, name).samples}
    return [sample for sample in samples if _labelled(sample) not in approved]


def approved_competitions(samples: Sequence[Sample], new: Sequence[Sample]) -> set[str]:
    """Those that have none of the `new`, unapproved samples."""
    return {sample.competition for sample in samples} - {sample.competition for sample in new}


def live_record(
    store: Store, sport: Sport, champions: Iterable[str], samples: Sequence[Sample]
) -> list[CompetitionRecord]:
    """`champions` are the trainings of the versions whose approval stands."""
    if not (history := answered_competitions(store, sport, samples)):
        return []
    return track_record(sport, history, approved_competitions(samples, unapproved(store, champions, samples)))


def announce_alerts(run: RunContext) -> None:
    """Each is told once, however many runs see it."""
    if not run.plan.champion:
        return
    for row in live_record(run.store, run.sport, run.plan.champions.values(), run.selection.samples):
        key = alerts_key(run.sport.name, row.competition, row.version, row.loss)
        if row.alerts and run.store.create(f"monitor/announced/{key}", b""):
            text = " ".join(row.alerts)
            log.warning("%s", text)
            notify(f"Alert for {run.sport.name} version {row.version}. {text}")


def _kept(store: Store, sport: Sport) -> list[KeptAnswers]:
    found = filter(None, KeptAnswers.find_all(store, KeptAnswers.names(store, f"{sport.name}/")))
    return sorted(found, key=lambda one: (one.recency, one.live))


def _labelled(sample: Sample) -> str:
    return digest(sample.content, sample.targets)
