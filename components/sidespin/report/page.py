"""A version's report and model card: one HTML file that needs no network and runs no script."""

from sidespin.evaluation.track_record import track_table
from sidespin.interface.checks import Check
from sidespin.interface.panels import BASELINE_COLOUR, CHALLENGER_COLOUR, CHAMPION_COLOUR, Table
from sidespin.interface.plotting import NARROW, PALETTE, data_uri
from sidespin.report import plots, provenance
from sidespin.report.comparison import CONFIDENCE, MIN_FOLDS, Comparison
from sidespin.report.inputs import ReportInputs
from sidespin.report.templating import templates

COLOURS = {
    "challenger": CHALLENGER_COLOUR,
    "champion": CHAMPION_COLOUR,
    "recipe": PALETTE[2],
    "baseline": BASELINE_COLOUR,
}
CHECK_TITLES = {"non-inferiority": "Against the champion", "skill": "Against guessing"}
SPELLINGS = {"tes": "TES", "pcs": "PCS", "mse": "MSE", "mae": "MAE", "f1": "F1", "spearman": "Spearman"}
MAX_QUARANTINED = 500
MAX_TRACKED = 40
MAX_PLOTTED = 15
MAX_ALERTING = 6


def render(inputs: ReportInputs) -> str:
    comparison = Comparison(inputs.results, inputs.sport) if inputs.results.samples else None
    quarantined = [(row.competition, row.video, row.where, row.reason) for row in inputs.quarantined]
    environment = templates()
    environment.filters |= {"title_of": _title, "data_uri": data_uri}
    environment.filters["colour_class"] = lambda model: model if model in COLOURS else "baseline"
    return environment.get_template("page.html").render(
        vars(inputs),
        checks=sorted(inputs.checks, key=_urgency),
        check_titles=CHECK_TITLES,
        approval="live" if inputs.is_champion else "open" if inputs.verdict == "pass" else "needs_override",
        colours=COLOURS,
        narrow=NARROW,
        confidence=CONFIDENCE,
        min_folds=MIN_FOLDS,
        titles=_model_titles(inputs),
        comparison=comparison,
        track_table=track_table(inputs.sport, inputs.track_record[-MAX_TRACKED:]),
        track_plots=plots.track_record(inputs.track_record[-MAX_PLOTTED:]),
        alerts=[alert for row in inputs.track_record[-MAX_ALERTING:] for alert in row.alerts],
        panels=inputs.sport.report.panels(comparison.finite()) if comparison else [],
        metrics_table=Table(["Metric", "Value"], sorted(inputs.metrics.items())),
        split_table=provenance.split_table(inputs.split),
        label_drift=provenance.label_drift(inputs.split),
        feature_drift=plots.feature_drift(inputs.drift),
        learning_curves=plots.learning_curves(inputs.curves),
        quarantine_table=Table(["Competition", "Video", "Row", "Reason"], quarantined[:MAX_QUARANTINED]),
    )


def _urgency(check: Check) -> tuple[int, bool]:
    """What stands in the way comes first, and then the comparison with the champion."""
    return ("fail", "inconclusive", "pass").index(check.verdict), check.name != "non-inferiority"


def _model_titles(inputs: ReportInputs) -> dict[str, tuple[str, str]]:
    """A heading and a gloss for each model's column."""
    champion = inputs.results.live or inputs.results.champion
    number = champion.version if champion else None
    return {
        "challenger": (f"Version {inputs.version}", "measured fit"),
        "champion": ("Live champion", f"version {number}"),
        "recipe": ("Champion", f"version {number}, measured fit"),
        "baseline": (_title(inputs.sport.metrics.BASELINE), "a guess"),
        **{name: (_title(name), "a guess") for name in inputs.results.other_baselines},
    }


def _title(name: str) -> str:
    words = " ".join(SPELLINGS.get(word, word) for word in name.split("_"))
    return words[:1].upper() + words[1:]
