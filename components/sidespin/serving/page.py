"""The upload page, and the part of it that shows an answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from sidespin.interface.samples import Predicted
from sidespin.interface.sport import Sport
from sidespin.interface.summary import AnswerTimeline
from sidespin.serving.uploads import too_large
from sidespin.settings import Serve

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

_TEMPLATES = Environment(
    loader=PackageLoader("sidespin.serving"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


@dataclass(frozen=True)
class Chart:
    """A timeline as SVG polylines, in a square of side 100."""

    lines: dict[str, str]
    first: float
    last: float
    low: float
    high: float

    @classmethod
    def of(cls, timeline: AnswerTimeline) -> Self:
        values = [value for series in timeline.series.values() for value in series]
        first, last = timeline.positions[0], timeline.positions[-1]
        low, high = min(0, *values), max(0, *values)
        across = [100 * (position - first) / (last - first or 1) for position in timeline.positions]
        lines = {}
        for name, series in timeline.series.items():
            down = [100 * (high - value) / (high - low or 1) for value in series]
            lines[name] = " ".join(f"{x:.2f},{y:.2f}" for x, y in zip(across, down, strict=True))
        return cls(lines, first, last, low, high)


def asset(name: str) -> str:
    return (files("sidespin.serving") / "templates" / name).read_text(encoding="utf-8")


def render_page(sports: Sequence[Sport], limits: Serve, needs_token: bool) -> str:
    template = _TEMPLATES.get_template("page.html")
    return template.render(
        sports=sports, megabytes=limits.upload_megabytes, too_large=too_large(limits), needs_token=needs_token
    )


def render_answer(sport: Sport, predicted: Predicted) -> str:
    summary = sport.report.summary(predicted)
    chart = Chart.of(summary.timeline) if summary.timeline else None
    return _TEMPLATES.get_template("answer.html").render(item=predicted, summary=summary, chart=chart)
