"""Shows named strokes: what is confused with what, and how far each member can be trusted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import TypeAlias

from sidespin.interface.exports import check_distinct_names, check_one_file, file_for_each
from sidespin.interface.panels import Panel, Table
from sidespin.interface.samples import REMARK_COLUMNS, Predicted
from sidespin.interface.summary import AnswerSummary, KeyFigure
from sidespin.sheets.mediaeval import ActionEntry, ClipEntry, write_actions, write_clips
from sidespin.sports.strokes.metrics import Classifications, ScoredStroke
from sidespin_models.errors import InputError
from sidespin_models.strokes.prediction import StrokePrediction
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets

PredictedStroke: TypeAlias = Predicted[StrokeCut, StrokeTargets, StrokeDetails, StrokePrediction]

COLUMNS = (
    "video",
    "begin",
    "end",
    "side",
    "player",
    "label",
    "probability",
    "judged_side",
    "true_label",
    "correct",
)
MEMBER_TITLES = {
    "super_image": "Super image (run 01)",
    "multi_task": "Multi-task (run 02)",
    "ensemble_03": "Ensemble (run 03)",
    "ensemble_04": "Ensemble (run 04)",
    "three_classifiers": "Three classifiers (run 05)",
}
FORMATS: Mapping[str, str] = {".csv": "a list", ".xml": "MediaEval's format"}
LIKELIEST_SHOWN = 5
LEVEL_TITLES = {"hand": "Hand", "type": "Type", "type_hand": "Type and hand"}


def panels(challenger: Sequence[ScoredStroke]) -> Sequence[Panel]:
    from sidespin.sports.strokes import plots

    if not challenger:
        return []
    classified = Classifications.of(challenger)
    coarser = {
        LEVEL_TITLES[level]: each for level, each in classified.by_level().items() if each != classified
    }
    members = {
        MEMBER_TITLES.get(name, name.replace("_", " ").capitalize()): each
        for name, each in Classifications.of_members(challenger).items()
    }
    everyone = {"This model": classified} | dict(
        sorted(members.items(), key=lambda entry: -entry[1].hits.mean())
    )
    return [
        Panel(
            "What is taken for what",
            "Rows are the true strokes and columns the model's answers. Numbers count strokes, and shade is "
            "the share of the row: blue is right, red is wrong.",
            [plots.confusion(title, level) for title, level in ({"Stroke": classified} | coarser).items()],
            [_confusion_table(classified)],
        ),
        Panel(
            "The model and its members",
            "The model combines several networks, its members. This is the share of strokes that each names "
            "correctly alone. One that needs the player's pose is judged on the strokes that have it.",
            [plots.accuracies(everyone)],
            [_member_table(everyone)],
        ),
        Panel(
            "Calibration",
            "Whether the model is right as often as it claims. Below the line, it is surer than it should "
            "be. Small dots stand for few strokes, and wander by chance.",
            plots.calibration(classified),
        ),
    ]


def _confusion_table(classified: Classifications) -> Table:
    pairs, rows = list(zip(classified.y_true, classified.y_pred, strict=True)), []
    for label, count in sorted(Counter(classified.y_true).items()):
        wrong = Counter(answer for truth, answer in pairs if truth == label != answer)
        mistakes = ", ".join(f"{answer} ({times})" for answer, times in wrong.most_common(2))
        rows.append((label, count, f"{1 - wrong.total() / count:.0%}", mistakes or None))
    return Table(["Stroke", "Strokes", "Right", "Most often taken for"], rows, "Stroke by stroke")


def _member_table(members: dict[str, Classifications]) -> Table:
    titles = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    titles |= {f"{level}_accuracy": title for level, title in LEVEL_TITLES.items()}
    titles |= {"calibration_error": "Calibration error"}
    metrics = {name: classified.metrics() for name, classified in members.items()}
    shown = [metric for metric in titles if any(metric in found for found in metrics.values())]
    rows = [(name, len(members[name].y_true), *map(found.get, shown)) for name, found in metrics.items()]
    return Table(["Member", "Strokes", *(titles[metric] for metric in shown)], rows, "Member by member")


def table(predicted: Sequence[PredictedStroke], brief: bool = False) -> Table:
    rows = []
    for one in predicted:
        row = one.details.model_dump() | one.cut.model_dump() | one.remarks()
        row |= {"video": one.video, "label": None, "probability": None}
        if one.marks:
            row["true_label"] = one.marks.label
        if answer := one.answer:
            row |= {"label": answer.label, "probability": answer.confidence, "judged_side": answer.side}
            if one.marks:
                row["correct"] = "yes" if answer.label == one.marks.label else "no"
        rows.append(row)
    return Table.of(COLUMNS if brief else (*COLUMNS, *REMARK_COLUMNS), rows, "Strokes")


def summary(predicted: PredictedStroke) -> AnswerSummary:
    answer = predicted.answer
    assert answer
    figures = [KeyFigure("Stroke", answer.label), KeyFigure("Probability", f"{answer.confidence:.0%}")]
    if answer.side:
        figures.append(KeyFigure("Player", answer.side))
    likeliest = sorted(answer.probabilities.items(), key=lambda entry: -entry[1])[:LIKELIEST_SHOWN]
    return AnswerSummary(
        figures, "The model can only choose among the strokes that it knows.", dict(likeliest)
    )


def check_export(asked: Sequence[PredictedStroke], path: Path) -> None:
    whole = {one.cut.end is None for one in asked}
    if len(whole) > 1:
        raise InputError("MediaEval's XML holds whole clips or frame ranges, not both. Write a .csv file.")
    videos = [one.video for one in asked]
    if whole == {True}:
        check_one_file(path)
        check_distinct_names(videos, path)
    else:
        file_for_each(videos, path)


def export(answered: Sequence[PredictedStroke], path: Path) -> None:
    """MediaEval's XML: 2022's for trimmed clips, and 2021's, which has a file per video, for frame ranges."""
    named = [(one.video, one.cut, one.answer.label) for one in answered if one.answer]
    actions: dict[str, list[ActionEntry]] = {}
    for video, cut, label in named:
        if cut.end is not None:
            actions.setdefault(video, []).append(ActionEntry(cut.begin, cut.end, label))
    if not actions:
        write_clips([ClipEntry(PurePath(video).name, label) for video, _, label in named], path)
    for video, file in file_for_each(actions, path).items():
        file.parent.mkdir(exist_ok=True)
        write_actions(actions[video], file)
