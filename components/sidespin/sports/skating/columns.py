"""The columns of a skating sheet, with the wording of the ISU's result pages and protocols."""

from sidespin.interface.columns import DATE_COLUMN, SPLIT_COLUMN, VIDEO_COLUMN, Column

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

COLUMNS = (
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
