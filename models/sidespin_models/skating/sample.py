"""A routine as a label sheet describes it."""

import datetime
import re
import unicodedata

from sidespin_models.interface import SparseModel

END_SLACK = 1.0
"""Sheets give times to the second, so a routine may end this many seconds after its video."""
SOUND_SLACK = 3
"""Extractors treat a video's end differently, so sound features may be this many rows off, or 5%."""
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})


class RoutineCut(SparseModel, frozen=True):
    """In seconds."""

    start: float = 0.0
    end: float | None = None

    def video_problem(self, seconds: float) -> str | None:
        """Why this is no part of a video of that length, if it is not."""
        for name, time, limit in (("start", self.start, seconds), ("end", self.end, seconds + END_SLACK)):
            if time is not None and time >= limit:
                return f"{name} is at {time:g} s, but the video lasts {seconds:.1f} s. Correct it."
        return None

    def features_problem(self, shape: tuple[int, ...], audio: tuple[int, ...] | None) -> str | None:
        """Why precomputed features of these shapes cannot be this routine's, if they cannot."""
        if len(shape) not in (2, 3) or 0 in shape:
            return (
                f"the features have shape {list(shape)}. Save them as [clips, dim] or [clips, tokens, dim]."
            )
        if self.model_fields_set:
            return "start and end cut a video, not features. Empty them, and save this routine's clips alone."
        slack = max(SOUND_SLACK, shape[0] // 20)
        if audio is not None and (len(audio) != 2 or abs(audio[0] - shape[0]) > slack or 0 in audio):
            return (
                f"the audio features have shape {list(audio)}. Save them as [{shape[0]}, dim], a row a clip."
            )
        return None


class RoutineScores(SparseModel, frozen=True):
    """The judges' or a model's. Which components there are depends on the season."""

    tes: float
    pcs: float
    skating_skills: float | None = None
    transitions: float | None = None
    performance: float | None = None
    composition: float | None = None
    interpretation: float | None = None
    presentation: float | None = None


class RoutineDetails(SparseModel, frozen=True):
    skater: str | None = None
    date: str | None = None
    discipline: str | None = None
    segment: str | None = None
    factor: float | None = None
    deductions: float | None = None
    total: float | None = None
    split: str | None = None

    @property
    def day(self) -> datetime.date | None:
        return datetime.date.fromisoformat(self.date) if self.date else None


def skater_key(name: str) -> str:
    """The same for "Yu-Na Kim", "KIM, Yuna" and "yuna kim (KOR)". Empty if it has no letter or digit.

    Each partner's letters are taken as a ring, which forgets both spaces and which name came first.
    """
    name = unicodedata.normalize("NFKD", name).casefold().translate(_PLAIN_LETTERS)
    rings = []
    for partner in re.split(r"[/&]|\sand\s", re.sub(r"\([a-z]{3}\)", "", name)):
        letters = "".join(filter(str.isalnum, partner))
        # A number is no ring: 12 is not 21.
        turns = [turn for turn in range(1, len(letters)) if not letters[turn - 1 : turn + 1].isdigit()]
        rings += [min(letters[turn:] + letters[:turn] for turn in (0, *turns))] if letters else []
    return "/".join(sorted(rings))
