"""Shows named strokes: what is confused with what, and how far each member can be trusted."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from sidespin.interface.panels import Panel, Table
from sidespin.interface.samples import Scored
from sidespin.interface.sport import Predicted
from sidespin.sports.strokes.mediaeval import ActionEntry, ClipEntry, write_actions, write_clips
from sidespin.sports.strokes.metrics import Classifications
from sidespin_models.errors import InputError

MEMBER_TITLES = {
    "super_image": "Super image (run 01)",
    "multi_task": "Multi-task (run 02)",
    "ensemble_03": "Ensemble (run 03)",
    "ensemble_04": "Ensemble (run 04)",
    "three_classifiers": "Three classifiers (run 05)",
}
LEVEL_TITLES = {"hand": "Hand", "type": "Type", "type_hand": "Type and hand"}


def panels(challenger: Scored) -> Sequence[Panel]:
    from sidespin.sports.strokes import plots

    if not challenger:
        return []
    calls = Classifications.of(challenger)
    coarser = {LEVEL_TITLES[level]: each for level, each in calls.by_level().items() if each != calls}
    members = {
        MEMBER_TITLES.get(name, name.replace("_", " ").capitalize()): each
        for name, each in Classifications.of_members(challenger).items()
    }
    everyone = {"This model": calls} | dict(sorted(members.items(), key=lambda entry: -entry[1].hits.mean()))
    return [
        Panel(
            "Confusion",
            "Rows are the true strokes and columns the model's answers. Numbers count clips, and shade is "
            "the share of the row: blue is right, red is wrong.",
            plots.confusions(calls, coarser),
        ),
        Panel(
            "Members against the ensemble",
            "Each member's accuracy alone. One that needs keypoints is judged on the clips that have them.",
            plots.accuracies(everyone),
            [_member_table(everyone)],
        ),
        Panel(
            "Calibration",
            "Below the line, the model is surer than it should be. Bands with few clips wander by chance.",
            plots.calibration(calls),
        ),
    ]


def _member_table(members: dict[str, Classifications]) -> Table:
    titles = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    titles |= {f"{level}_accuracy": title for level, title in LEVEL_TITLES.items()}
    titles |= {"calibration_error": "Calibration error"}
    metrics = {name: calls.metrics() for name, calls in members.items()}
    shown = [metric for metric in titles if any(metric in found for found in metrics.values())]
    rows = [(name, len(members[name].y_true), *map(found.get, shown)) for name, found in metrics.items()]
    return Table(["Member", "Clips", *(titles[metric] for metric in shown)], rows)


def table(predicted: Sequence[Predicted]) -> Table:
    rows = [
        stroke.details
        | stroke.cut
        | {
            "video": stroke.video,
            "label": stroke.answer["label"],
            "probability": stroke.answer["probabilities"][stroke.answer["label"]],
        }
        for stroke in predicted
    ]
    names = ("video", "begin", "end", "side", "player", "label", "probability")
    header = [name for name in names if any(name in row for row in rows)]
    return Table(header, [[row.get(name) for name in header] for row in rows], "Strokes")


def export(predicted: Sequence[Predicted], path: Path) -> None:
    """MediaEval's XML: 2022's for trimmed clips, 2021's for frame ranges.

    2021's has a file per video, so for several videos `path` becomes a folder.
    """
    if path.suffix.lower() != ".xml":
        raise InputError(f"{path.name}: end the name in .xml for MediaEval's format, or in .csv for a list.")
    ranges = [stroke for stroke in predicted if {"begin", "end"} <= stroke.cut.keys()]
    if 0 < len(ranges) < len(predicted):
        raise InputError("MediaEval's XML holds whole clips or frame ranges, not both. Write a .csv file.")
    videos = {stroke.video for stroke in predicted}
    if len({PurePath(video).stem for video in videos}) < len(videos):
        raise InputError("MediaEval's XML knows videos by name, and two share theirs. Write a .csv file.")
    if not ranges:
        write_clips([ClipEntry(PurePath(clip.video).name, clip.answer["label"]) for clip in predicted], path)
        return
    actions: dict[str, list[ActionEntry]] = {}
    for stroke in ranges:
        action = ActionEntry(stroke.cut["begin"], stroke.cut["end"], stroke.answer["label"])
        actions.setdefault(PurePath(stroke.video).stem, []).append(action)
    if len(actions) > 1 and path.is_file():
        raise InputError(f"{path} is a file, and these videos need a folder of files. Choose another name.")
    for video, listed in actions.items():
        file = path / f"{video}.xml" if len(actions) > 1 or path.is_dir() else path
        file.parent.mkdir(exist_ok=True)
        write_actions(listed, file)
