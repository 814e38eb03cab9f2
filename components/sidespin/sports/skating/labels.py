"""Reads a skating competition, and says which of its rows cannot be right."""

from collections.abc import Iterable, Mapping, Sequence

from sidespin.interface.columns import DATE_COLUMN, SPLIT_COLUMN, VIDEO_COLUMN, Column, Folder, Rule, Sheet
from sidespin.interface.samples import Labelled
from sidespin.sheets.reader import read_labels
from sidespin.sports.skating import ScoreLimits
from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo
from sidespin_models.recipe import VIDEO
from sidespin_models.skating.sample import RoutineCut

REVISION: int = 1

# The wording of the ISU's result pages and protocols.
DISCIPLINES = {
    "men": ("man", "men's", "male", "men single", "men's singles", "men single skating", "junior men"),
    "women": (
        "woman", "women's", "female", "women single", "women's singles", "women single skating",
        "junior women", "ladies", "lady", "ladies single", "ladies' singles", "ladies single skating",
        "junior ladies",
    ),
    "pairs": ("pair", "pair skating", "pairs skating", "junior pairs"),
    "dance": ("ice dance", "ice dancing", "junior ice dance"),
}  # fmt: skip
SEGMENTS = {
    "short": ("short program", "short programme", "SP", "rhythm dance", "RD", "short dance", "SD"),
    "free": (
        "free skating", "free skate", "free program", "free programme", "FS", "FP",
        "long", "long program", "LP", "free dance", "FD",
    ),
}  # fmt: skip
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
    Column("start", "time", "cut", aliases=("start time", "start (s)", "start seconds")),
    Column("end", "time", "cut", aliases=("end time", "end (s)", "end seconds")),
    Column("tes", "number", "target", required=True, aliases=TES_TITLES),
    Column("pcs", "number", "target", required=True, aliases=PCS_TITLES),
    *(Column(name, "number", "target", aliases=titles) for name, titles in COMPONENTS.items()),
    Column("skater", "text", "detail", aliases=("name", "skater name", "athlete", "competitor")),
    DATE_COLUMN,
    Column("discipline", "choice", "detail", aliases=("category",), choices=DISCIPLINES),
    Column("segment", "choice", "detail", choices=SEGMENTS),
    Column("factor", "number", "detail", aliases=("pcs factor", "component factor")),
    Column("deductions", "number", "detail", aliases=("deduction", "ded", "total deductions")),
    Column("total", "number", "detail", aliases=("total segment score", "TSS", "segment score")),
    SPLIT_COLUMN,
)

USUAL_DEDUCTIONS = range(6)
"""What a total may be short by where the sheet does not give the deductions."""


def read(folder: Folder, labelled: bool) -> Sheet:
    return read_labels(folder, COLUMNS, labelled)


def derive(values: Json) -> Json:
    derived = {}
    if "end" in values:
        derived["length"] = values["end"] - values.get("start", 0.0)
    if {"tes", "pcs", "total"} <= values.keys():
        # Protocols print deductions as -1.00, and result pages as 1.00.
        deductions = [abs(values["deductions"])] if "deductions" in values else USUAL_DEDUCTIONS
        totals = [values["tes"] + values["pcs"] - deduction for deduction in deductions]
        derived["expected_total"] = totals[0]
        derived["total_error"] = min(abs(total - values["total"]) for total in totals)
    return derived


def rules(settings: ScoreLimits) -> Sequence[Rule]:
    return [
        _within("tes", 0, settings.max_tes),
        _within("pcs", 0.25, settings.max_pcs),
        *(_within(component, 0, 10) for component in COMPONENTS),
        _within("factor", 0.1, 10),
        _within("deductions", -50, 50),
        Rule(
            "total_error",
            "total is {total:.2f}, but tes + pcs - deductions is {expected_total:.2f}. "
            "Check the four against the protocol.",
            high=settings.total_tolerance,
        ),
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
