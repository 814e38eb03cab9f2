"""What an approver reads in MLflow: the description of a version, and that of the model."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from sidespin.approval.markdown import bullets, description, escaped
from sidespin.evaluation.track_record import CompetitionRecord
from sidespin.interface.checks import Check
from sidespin.interface.sport import Sport
from sidespin.registry.experiment import ui_page
from sidespin.registry.ledger import Ledger, LedgerEntry
from sidespin.registry.standing import VersionStanding, describe, signature, timestamp
from sidespin.registry.tracking import APPROVED_BY, model_name

_MOST_LISTED = 8
_SHORT = 100


def version_description(
    ledger: Ledger,
    standing: VersionStanding,
    checks: Sequence[Check],
    links: dict[str, str],
    approval_seconds: float,
) -> str:
    """`links` are addresses by their text."""
    version, candidate = standing.version, ledger.candidate(standing.version)
    origin = "This is not an experiment: it was trained with the usual settings."
    if standing.experiment:
        origin = f"**This is an experiment**, with {escaped(', '.join(standing.experiment))}."
    event = "" if ledger.is_open(version) else f"{escaped(standing.event)} {_reason(standing.entry)}"
    approval = ledger.last_approval(version)
    judged = timestamp(ledger.proposals(version)[-1].at)
    ordered = sorted(checks, key=lambda check: check.verdict == "pass")
    return description(
        standing.title,
        [
            f"**{standing.headline}.** {event}".rstrip(),
            _refusal(last_refusal(ledger, version)),
            _told(approval) if approval and approval != standing.entry else None,
            origin,
            " · ".join(f"**[{text}]({address})**" for text, address in links.items()),
            *_next_steps(ledger, standing, approval_seconds),
            f"#### The verdict of {judged}: {candidate.verdict}",
            _comparison(ledger, version),
            bullets(f"**{check.verdict.capitalize()}.** {escaped(check.sentence)}" for check in ordered),
        ],
    )


def model_description(
    ledger: Ledger, sport: Sport, waiting: Sequence[VersionStanding], record: Sequence[CompetitionRecord]
) -> str:
    changes = ledger.changes()
    title = f"Version {ledger.champion} is live" if changes else "No version is live yet"
    offered = [
        _link(ledger, one.version)
        + (f", an experiment with {escaped(', '.join(one.experiment), 200)}" if one.experiment else "")
        for one in sorted(waiting, key=lambda one: (bool(one.experiment), -one.version))[:_MOST_LISTED]
    ]
    how = f"Open it, read its report, and add the tag `{APPROVED_BY}` there, not on this page."
    return description(
        title,
        [
            _told(changes[-1]) if changes else None,
            _refusal(last_refusal(ledger, None)),
            f"**Waiting for a decision.** {how}" if offered else "No version waits for a decision.",
            bullets(offered),
            *(_champions(ledger, sport, record) if changes else ()),
            *(_live_record(sport, record) if record else ()),
        ],
    )


def last_refusal(ledger: Ledger, version: int | None) -> LedgerEntry | None:
    """Of a tag on the version, or with None on the model, unless an approval has come since."""
    for entry in reversed(ledger.entries):
        if entry.action == "tag_refused" and entry.version == version:
            return entry
        if entry.action == "approved" and version in (None, entry.version):
            break
    return None


def _refusal(entry: LedgerEntry | None) -> str | None:
    return f"**{escaped(describe(entry))}** {escaped(entry.reason)}" if entry else None


def _told(entry: LedgerEntry) -> str:
    return f"{escaped(describe(entry))} {_reason(entry)}".rstrip()


def _reason(entry: LedgerEntry) -> str:
    return f"The reason given: “{escaped(entry.reason)}”" if entry.reason.strip() else ""


def _next_steps(ledger: Ledger, standing: VersionStanding, approval_seconds: float) -> Iterator[str]:
    sport, name = ledger.sport, f"{ledger.sport} {standing.version}"
    if standing.approval == "open":
        minutes = max(2, math.ceil(approval_seconds / 60))
        yield (
            f"**To approve, add the tag `{APPROVED_BY}`** under Tags, further down this page, with your "
            f"name as its value. Or run `sidespin approve {name}`. While Airflow is running, it finds the "
            f"tag within {minutes} minutes: reload this page to see the outcome. Neither “Promote model” nor "
            "an alias approves anything."
        )
        undoing = f" in place of version {ledger.champion}, and `sidespin rollback {sport}` undoes that"
        yield (
            f"Approving makes it live{undoing if ledger.champion else ''}. "
            f"To turn it down, run `sidespin reject {name}`."
        )
    elif standing.approval == "needs_override":
        yield (
            "A tag cannot approve it. To make it live all the same, run "
            f"`sidespin approve {name} --override --reason TEXT`."
        )
    elif standing.approval == "needs_evaluation":
        yield f"It cannot be approved as it stands. `sidespin evaluate {name}` judges it afresh."
    elif len(ledger.champions) > 1:
        yield f"To go back to version {ledger.champions[-2]}, run `sidespin rollback {sport}`."


def _comparison(ledger: Ledger, version: int) -> str | None:
    candidate = ledger.candidate(version)
    if not candidate.tested_on:
        return None
    tested = f"It was tested on {escaped(', '.join(candidate.tested_on), 300)}."
    if not (pair := candidate.head_to_head):
        return tested
    return (
        f"{tested} Its loss, which is how far off its answers are, was **{_loss(pair.challenger['loss'])}**, "
        f"and on the same samples that of version {pair.version}, the champion at the time, was "
        f"**{_loss(pair.champion['loss'])}**. Lower is better."
    )


def _champions(ledger: Ledger, sport: Sport, record: Sequence[CompetitionRecord]) -> Iterator[str]:
    items, listed = [], set()
    for change in reversed(ledger.changes()[-_MOST_LISTED:]):
        how = "approved" if change.action == "approved" else "brought back"
        item = f"{_link(ledger, change.version)}, {how} by {escaped(signature(change), _SHORT)} on "
        item += f"{timestamp(change.at)}{', although it had not passed' if change.override else ''}"
        item += f": “{escaped(change.reason, _SHORT)}”." if change.reason.strip() else "."
        live = [row for row in record if row.version == change.version]
        if live and change.version not in listed:  # One that came back has one record for all its turns.
            listed.add(change.version)
            sizes = [row.samples for row in live]
            mean = fmean([row.loss for row in live], sizes)
            item += f" Live loss **{_loss(mean)}**, on {sum(sizes)} {sport.noun}s."
        items.append(item)
    yield "#### Champions, newest first"
    yield bullets(items)
    yield f"`sidespin history {sport.name}` lists every decision."


def _live_record(sport: Sport, record: Sequence[CompetitionRecord]) -> Iterator[str]:
    yield "#### Live loss on the latest competitions"
    yield (
        "This is how far off the champion's answers were, before anything was trained on the competition. "
        "Lower is better, but some competitions are harder than others. "
        f"`sidespin monitor {sport.name}` gives the whole record."
    )
    yield bullets(
        f"**{_loss(row.loss)}** on {escaped(row.competition, _SHORT)}, by version {row.version}."
        + (f" **Alert.** {escaped(' '.join(row.alerts), 3 * _SHORT)}" if row.alerts else "")
        for row in reversed(record[-_MOST_LISTED:])
    )


def _loss(value: float) -> str:
    return f"{value:.3f}" if value < 1 else f"{value:.2f}"


def _link(ledger: Ledger, version: int | None) -> str:
    return f"[Version {version}]({ui_page(f'models/{model_name(ledger.sport)}/versions/{version}')})"
