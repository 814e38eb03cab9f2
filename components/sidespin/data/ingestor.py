"""Decides which arrivals join the data, and commits them as one data version."""

import datetime
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from sidespin.data.dataset import Dataset, load_dataset
from sidespin.data.validation import UNDATED, Validation, validated
from sidespin.data.versions import CompetitionEntry, DataVersion, SportData, change_data, newest_version
from sidespin.hashing import digest
from sidespin.interface.samples import Quarantined
from sidespin.interface.sport import Sport
from sidespin.notifications import notify
from sidespin.storage.base import Store
from sidespin.storage.records import Record
from sidespin_models.recipe import Section


class HeldBack(Record, folder="data/held-back", rebuildable=True):
    """The last upload of a competition, if it was refused. An earlier, accepted one stays in use."""

    competition: str
    snapshot: str
    reason: str
    quarantined: list[Quarantined]
    circumstances: str
    """A hash of the other data and the rules. When it changes, the same upload may be admitted."""


class IngestResult(BaseModel):
    data_version: int
    changed: bool = False
    accepted: int = 0
    quarantined: list[Quarantined] = []
    held_back: dict[str, str] = {}
    waiting: list[str] = []
    """Inbox competitions that are still being uploaded."""
    warnings: list[str] = []


@dataclass(frozen=True)
class Ingestor:
    store: Store
    sport: Sport
    rules: Section
    """The sport's `labels` settings."""

    def validation(self, snapshot: str) -> Validation:
        return validated(self.store, self.sport, self.rules, snapshot)

    def refusal_name(self, competition: str) -> str:
        return f"{self.sport.name}/{digest(competition)}"

    def refusals(self) -> list[HeldBack]:
        names = HeldBack.names(self.store, f"{self.sport.name}/")
        return [refusal for refusal in HeldBack.find_all(self.store, names) if refusal]

    def second_chances(self) -> set[tuple[str, str]]:
        """The competitions and snapshots that were held back under other circumstances than today's."""
        now = self._circumstances(newest_version(self.store))
        return {(held.competition, held.snapshot) for held in self.refusals() if held.circumstances != now}

    def admit(self, arrivals: Mapping[str, str]) -> IngestResult:
        """`arrivals` are snapshots by competition."""
        if not arrivals:
            return IngestResult(data_version=newest_version(self.store).number)
        attempts: list[IngestResult] = []

        def with_arrivals(head: DataVersion) -> SportData:
            sport_data, ingested = self._review(head, arrivals)
            attempts.append(ingested)
            return sport_data

        version = change_data(self.store, self.sport.name, with_arrivals)
        ingested = attempts[-1].model_copy(update={"data_version": version.number})
        for competition, snapshot in arrivals.items():
            name = self.refusal_name(competition)
            if competition not in ingested.held_back:
                self.store.delete(HeldBack.key(name))
                continue
            earlier, reason = HeldBack.find(self.store, name), ingested.held_back[competition]
            HeldBack(
                competition=competition,
                snapshot=snapshot,
                reason=reason,
                quarantined=[row for row in ingested.quarantined if row.competition == competition],
                circumstances=self._circumstances(version),
            ).save(self.store, name)
            if earlier is None or (earlier.snapshot, earlier.reason) != (snapshot, reason):
                notify(f"The {self.sport.name} competition {competition} is held back. {reason}")
        return ingested

    def _review(self, head: DataVersion, arrivals: Mapping[str, str]) -> tuple[SportData, IngestResult]:
        """The sport's data with the arrivals that may join them, and what to tell the user."""
        before = head.of(self.sport.name)
        present = before.competitions
        held_back = {
            name: f"Another competition is already called {name}, with other videos and labels. Rename the "
            f"folder, or first withdraw the other with `sidespin remove {self.sport.name} {name}`."
            for name, snapshot in arrivals.items()
            if name in present and self.unrelated(snapshot, present[name].snapshot)
        }
        new = CompetitionEntry(snapshot="", first_added=datetime.date.today(), first_version=head.number + 1)
        entries = {
            name: present.get(name, new).model_copy(update={"snapshot": snapshot})
            for name, snapshot in arrivals.items()
            if name not in held_back
        }
        dataset = self._gather(present | entries)
        held_back = self._displacing(dataset, present, entries) | held_back
        held_back |= {name: reason for name, reason in dataset.held_back.items() if name in entries}
        for name in dataset.held_back.keys() & entries.keys():
            held_back[name] = self._renamed(dataset, name, entries[name].snapshot) or held_back[name]
        admitted = {name: entry for name, entry in entries.items() if name not in held_back}

        warnings = []
        for name, entry in admitted.items():
            validation = self.validation(entry.snapshot)
            warnings += validation.warnings
            earlier = self.validation(present[name].snapshot).samples if name in present else []
            if len(validation.samples) < len(earlier):
                warnings.append(
                    f"{name} now has {len(validation.samples)} of the {len(earlier)} {self.sport.noun}s "
                    "that it had, as a folder replaces the whole competition. If that was not meant, "
                    "add the complete folder."
                )
            if validation.samples[0].date == UNDATED:
                warnings.append(
                    f"{name} has no date column, so it counts as held on {entry.first_added}, and the newest "
                    "competitions are the test set. If it is older, add it again with --date."
                )
        removed = {name: snapshot for name, snapshot in before.removed.items() if name not in admitted}
        sport_data = SportData(competitions=present | admitted, removed=removed)
        return sport_data, IngestResult(
            data_version=head.number,
            changed=sport_data != before,
            accepted=sum(sample.competition in admitted for sample in dataset.samples),
            quarantined=[row for row in dataset.quarantined if row.competition in entries],
            held_back=held_back,
            warnings=warnings,
        )

    def unrelated(self, snapshot: str, earlier: str) -> bool:
        """Next year's `worlds` must not replace this year's. A correction keeps a video, or the labels."""
        new, old = self.validation(snapshot).samples, self.validation(earlier).samples
        share_video = {sample.files["video"] for sample in new} & {sample.files["video"] for sample in old}
        same_labels = [sample.targets for sample in new] == [sample.targets for sample in old]
        return bool(new and old) and not share_video and not same_labels

    def _renamed(self, dataset: Dataset, name: str, snapshot: str) -> str | None:
        """The true reason, if an arrival is held back as it is mostly another competition over again."""
        contents = {sample.content for sample in self.validation(snapshot).samples}
        owners = Counter(sample.competition for sample in dataset.samples if sample.content in contents)
        for other, count in owners.most_common(1):
            if 2 * count > len(contents):
                return (
                    f"{name} has the same {self.sport.noun}s as {other}. If it was renamed, run "
                    f"`sidespin remove {self.sport.name} {shlex.quote(other)}`, and add it again."
                )
        return None

    def _displacing(
        self,
        dataset: Dataset,
        present: Mapping[str, CompetitionEntry],
        arrivals: Mapping[str, CompetitionEntry],
    ) -> dict[str, str]:
        """Arrivals wait if they would make competitions that are in use look bad."""
        others = dataset.held_back.keys() - arrivals.keys()
        displaced = sorted(others - self._gather(present).held_back.keys()) if others else []
        if not displaced:
            return {}
        example = next(row for row in dataset.quarantined if row.competition == displaced[0])
        reason = (
            f"Beside it, most rows of {', '.join(displaced)} would be refused, such as {example.video}: "
            f"{example.reason} Make the sheets agree, or withdraw those with `sidespin remove`."
        )
        return dict.fromkeys(arrivals, reason)

    def _gather(self, competitions: Mapping[str, CompetitionEntry]) -> Dataset:
        return load_dataset(self.store, self.sport, self.rules, competitions)

    def _circumstances(self, version: DataVersion) -> str:
        return digest(version.of(self.sport.name), self.rules, self.sport.labels.REVISION)
