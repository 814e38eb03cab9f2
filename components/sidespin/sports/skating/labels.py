"""Reads a skating competition, and says which of its rows cannot be right."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sidespin.interface.columns import (
    DATE_COLUMN,
    END_TIMES,
    SPLIT_COLUMN,
    START_TIMES,
    VIDEO_COLUMN,
    ChoiceTitles,
    Column,
    Folder,
    Inspect,
    Rule,
    Sheet,
)
from sidespin.interface.samples import Labelled, grouped
from sidespin.sheets.reader import find_sheet, read_labels
from sidespin.sports.skating import ScoreLimits, protocols
from sidespin.sports.skating.datasets import read_layout
from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo
from sidespin_models.recipe import VIDEO
from sidespin_models.skating.sample import RoutineCut

REVISION: int = 2

# The wording of the ISU's result pages and protocols.
DISCIPLINES = {
    "men": (
        "man", "men's", "male", "men single", "men's singles", "men single skating", "junior men",
        "boys", "boy",
    ),
    "women": (
        "woman", "women's", "female", "women single", "women's singles", "women single skating",
        "junior women", "ladies", "lady", "ladies single", "ladies' singles", "ladies single skating",
        "junior ladies", "girls", "girl",
    ),
    "pairs": ("pair", "pair skating", "pairs skating", "junior pairs"),
    "dance": ("ice dance", "ice dancing", "junior ice dance"),
}  # fmt: skip
SEGMENTS = {
    "short": (
        "short program", "short programme", "SP", "rhythm dance", "RD", "short dance", "SD",
        "original dance", "OD",
    ),
    "free": (
        "free skating", "free skate", "free program", "free programme", "FS", "FP",
        "long", "long program", "LP", "free dance", "FD",
    ),
}  # fmt: skip
LEVELS = (
    "senior", "seniors", "junior", "juniors", "novice", "novices", "intermediate", "juvenile", "preliminary",
    "cubs", "chicks", "debs", "springs", "adult", "adults", "masters", "elite", "gold", "silver", "bronze",
)  # fmt: skip
OTHER_CATEGORIES = (
    "synchronized", "synchronised", "synchro", "mixed", "men and women", "women and men", "men and ladies",
    "ladies and men", "boys and girls", "girls and boys",
)  # fmt: skip
OTHER_SEGMENTS = ("pattern dance", "compulsory dance")
COMPONENTS = {
    "skating_skills": ("SS", "SK"),
    "transitions": ("TR", "transition", "transitions / linking footwork", "transition / linking footwork"),
    "performance": ("PE", "performance / execution"),
    "composition": ("CO", "CH", "choreography", "choreography / composition", "composition / choreography"),
    "interpretation": (
        "IN", "interpretation of the music", "interpretation of the music / timing",
        "interpretation / timing",
    ),
    "presentation": ("PR",),
}  # fmt: skip
TES_TITLES = (
    "total element score", "total elements score", "technical element score", "technical elements score",
    "element score", "technical score", "executed elements",
)  # fmt: skip
PCS_TITLES = (
    "total program component score", "total program component score (factored)",
    "total component score", "total component score (factored)", "program component score",
    "program components score", "program components", "component score",
)  # fmt: skip

COLUMNS: Sequence[Column] = (
    VIDEO_COLUMN,
    Column(
        "start",
        "time",
        "cut",
        aliases=("start time", "start (s)", "start seconds"),
        fallbacks=(*START_TIMES, "begin"),
    ),
    Column(
        "end", "time", "cut", aliases=("end time", "end (s)", "end seconds"), fallbacks=(*END_TIMES, "stop")
    ),
    Column("tes", "number", "target", required=True, aliases=TES_TITLES),
    Column("pcs", "number", "target", required=True, aliases=PCS_TITLES),
    *(Column(name, "number", "target", aliases=titles) for name, titles in COMPONENTS.items()),
    Column(
        "skater",
        "text",
        "detail",
        aliases=("name", "skater name", "athlete", "competitor"),
        hint="only for a forecast",
    ),
    DATE_COLUMN,
    Column(
        "discipline",
        "choice",
        "detail",
        aliases=("category",),
        choices=DISCIPLINES,
        titles=ChoiceTitles("segment", (*LEVELS, *OTHER_CATEGORIES)),
    ),
    Column(
        "segment",
        "choice",
        "detail",
        choices=SEGMENTS,
        fallbacks=("program", "programme"),
        titles=ChoiceTitles("discipline", OTHER_SEGMENTS),
    ),
    Column("factor", "number", "detail", aliases=("pcs factor", "component factor")),
    Column("deductions", "number", "detail", aliases=("deduction", "ded", "total deductions")),
    Column("total", "number", "detail", aliases=("total segment score", "TSS", "segment score")),
    Column("bonus", "number", "aid", aliases=("total bonus",)),
    SPLIT_COLUMN,
)

LONGEST_SECONDS = 600
"""A free skate with its entrance and the wait for the marks fits in this."""
OVERLAP_SECONDS = 10
"""Cuts are made by eye, so neighbours may share this much."""
ABSURD_FACTOR = 100
"""No encoder's values vary this much, within a routine or between two."""


def read(folder: Folder, labelled: bool) -> Sheet:
    layout = None if find_sheet(folder) else read_layout(folder, COLUMNS, labelled)
    return layout or read_labels(folder, COLUMNS, labelled)


def place(sheet: Sheet, inspect: Inspect) -> Sheet:
    """Sheets give a routine's cut in seconds, as it is kept."""
    return sheet


def derive(values: Json) -> Json:
    derived = protocols.derive(values, COMPONENTS)
    if "end" in values:
        derived["length"] = values["end"] - values.get("start", 0.0)
    return derived


def rules(settings: ScoreLimits) -> Sequence[Rule]:
    return [
        _within("tes", 0, settings.max_tes),
        _within("pcs", 0.25, settings.max_pcs),
        *(_within(component, 0, 10) for component in COMPONENTS),
        _within("factor", 0.1, 10),
        _within("deductions", -50, 50),
        *protocols.rules(settings),
        Rule("start", "start is {start:g} s, before the video begins. Correct it.", low=0),
        Rule("length", "end must be at least a second after start. Correct one of them.", low=1),
    ]


def _within(column: str, low: float, high: float) -> Rule:
    reason = f"{column} is {{{column}:g}}, outside its range of {low:g} to {high:g}. Correct it."
    return Rule(column, reason, low, high)


def check_against_media(cut: RoutineCut, media_info: Mapping[str, MediaInfo]) -> str | None:
    video, audio = media_info["video"], media_info.get("audio")
    if video.shape is None:
        return cut.video_problem(video.seconds)
    return cut.features_problem(video.shape, audio.shape if audio else None)


def kind(media_info: Mapping[str, MediaInfo]) -> str:
    shape = media_info["video"].shape
    return VIDEO if shape is None else f"features[{'x'.join(map(str, shape[1:]))}]"


def review(samples: Iterable[Labelled], settings: ScoreLimits) -> dict[int, str]:
    """A routine's scores are right or wrong whatever the other routines scored."""
    return {}


def review_files(
    samples: Sequence[Labelled], media_info: Sequence[Mapping[str, MediaInfo]]
) -> dict[int, str]:
    reasons = _overlapping(samples, media_info) | _too_long(samples, media_info)
    arrays = [index for index, files in enumerate(media_info) if files["video"].shape]
    for indices in grouped(arrays, lambda index: kind(media_info[index])).values():
        for role, noun in (("audio", "sound features"), ("video", "features")):
            found = {index: media_info[index][role] for index in indices if role in media_info[index]}
            reasons |= _odd_features(found, noun) if found else {}
    return reasons


def _too_long(samples: Sequence[Labelled], media_info: Sequence[Mapping[str, MediaInfo]]) -> dict[int, str]:
    lengths = [
        (sample.cut.end or files["video"].seconds) - sample.cut.start
        for sample, files in zip(samples, media_info, strict=True)
    ]
    return {
        index: f"the routine would last {seconds / 60:.0f} minutes, and none lasts over "
        f"{LONGEST_SECONDS // 60}. Give its start and end within the video."
        for index, seconds in enumerate(lengths)
        if seconds > LONGEST_SECONDS
    }


def _overlapping(
    samples: Sequence[Labelled], media_info: Sequence[Mapping[str, MediaInfo]]
) -> dict[int, str]:
    """Of two routines that share footage, it is not known which is wrong. Equal cuts are duplicates."""
    reasons, too_long = {}, _too_long(samples, media_info)
    others = (index for index in range(len(samples)) if index not in too_long)
    for indices in grouped(others, lambda index: (samples[index].competition, samples[index].video)).values():
        ends = {index: samples[index].cut.end or media_info[index]["video"].seconds for index in indices}
        latest, *later = sorted(indices, key=lambda index: samples[index].cut.start)
        for index in later:
            shared = min(ends[latest], ends[index]) - samples[index].cut.start
            if shared > OVERLAP_SECONDS and samples[index].cut != samples[latest].cut:
                for one, other in ((index, latest), (latest, index)):
                    reasons[one] = (
                        f"it overlaps the routine of {samples[other].where} by {shared:.0f} s. "
                        "Give each its own start and end."
                    )
            latest = max(latest, index, key=ends.__getitem__)
    return reasons


def _odd_features(arrays: Mapping[int, MediaInfo], noun: str) -> dict[int, str]:
    """Reasons against those of one kind's arrays, given by index, that are unlike the rest."""
    widths = {index: (info.shape or (0,))[-1] for index, info in arrays.items()}
    width = Counter(widths.values()).most_common(1)[0][0]
    usual = statistics.median_low([info.usual_peak for info in arrays.values() if info.usual_peak] or [0])
    reasons = {}
    for index, info in arrays.items():
        if widths[index] != width:
            fault = f"have width {widths[index]}, and the other routines' {width}"
        elif not info.highest_peak:
            fault = "are all zero" if noun == "features" else ""  # Sound features may be those of silence.
        elif info.highest_peak > ABSURD_FACTOR * info.usual_peak:
            fault = f"hold a value of {info.highest_peak:.3g}, where most clips reach {info.usual_peak:.3g}"
        elif not usual / ABSURD_FACTOR < info.usual_peak < usual * ABSURD_FACTOR:
            fault = f"reach {info.usual_peak:.3g}, and the other routines' {usual:.3g}"
        else:
            fault = ""
        if fault:
            reasons[index] = f"the {noun} {fault}. Compute them again, as the others were."
    return reasons
