from dataclasses import replace

import pytest

from sidespin.evaluation.label_review import review
from sidespin.evaluation.track_record import reviewed, track_record
from sidespin.sports.skating import SKATING
from sidespin.sports.strokes import STROKES
from tests.components.evaluation.histories import history, relabelled, shifted
from tests.components.sports.answers import routines, strokes

LABELS = ["Forehand Loop", "Backhand Loop", "Forehand Push", "Backhand Push"]
NAMES = [f"cup-{number:02}" for number in range(30)]


def skating(each=15, error=1.5, names=NAMES):
    return history(SKATING, routines(names, each=each, error=error))


def table_tennis(skill=6):
    return history(STROKES, strokes(NAMES, each=24, skill=skill, labels=LABELS))


def causes(sport, competitions, spoil):
    """What is found in each competition, once spoilt, against the three before it."""
    found = (
        review(sport, spoil(one.scored), [other.scored for other in competitions[index - 3 : index]])
        for index, one in enumerate(competitions)
        if index >= 3
    )
    return [question and (question.cause or "unexplained") for question in found]


def scaled(factor, *columns):
    return lambda scored: relabelled(scored, lambda marks: {c: factor * getattr(marks, c) for c in columns})


def renamed(names):
    return lambda scored: relabelled(scored, lambda one: {"label": names.get(one.label, one.label)})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda scored: shifted(scored, 1), "one row too low"),
        (lambda scored: shifted(scored, -1)[::-1], "one row too high"),
        (scaled(1.25, "tes", "pcs"), "the marks are on another scale, about 1.2"),
        (scaled(0.1, "tes", "pcs"), "the marks are on another scale, about 0.10"),
        (scaled(2, "pcs"), "the PCS marks are on another scale"),
        (lambda scored: relabelled(scored, lambda one: {"tes": one.pcs, "pcs": one.tes}), "exchanged"),
    ],
)
def test_a_wrong_sheet_of_marks_is_questioned_with_its_cause(spoil, cause):
    found = causes(SKATING, skating(error=1), spoil)
    assert [one for one in found if not one or cause not in one] == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda scored: shifted(scored, 1), "one row too low"),
        (
            renamed({LABELS[0]: LABELS[3], LABELS[3]: LABELS[0]}),
            "'Backhand Push' and 'Forehand Loop' are swapped",
        ),
        (renamed({label: LABELS[i ^ 1] for i, label in enumerate(LABELS)}), "forehand and backhand"),
    ],
)
def test_a_wrong_sheet_of_strokes_is_questioned_with_its_cause(spoil, cause):
    found = causes(STROKES, table_tennis(), spoil)
    assert [one for one in found if not one or cause not in one] == []


def skipped(scored, start, down):
    """A row was left out or doubled, so that the labels from `start` on stand one row off."""
    return [*scored[:start], *shifted(scored[start:], down)]


@pytest.mark.parametrize(("down", "cause"), [(1, "one row too low"), (-1, "one row too high")])
@pytest.mark.parametrize("start", [18, 24])
def test_a_shift_that_starts_within_the_sheet_is_questioned(start, down, cause):
    found = causes(SKATING, skating(each=36, error=1), lambda scored: skipped(scored, start, down))
    assert sum(cause in (one or "") for one in found) >= 0.8 * len(found)


def in_events(competitions):
    """Four events, whose rows take turns in the sheet."""
    events = [
        {"discipline": one, "segment": other} for one in ("men", "women") for other in ("short", "free")
    ]

    def placed(row, one):
        return replace(one, details=one.details.model_copy(update=events[row % 4]))

    return [replace(one, scored=[placed(*pair) for pair in enumerate(one.scored)]) for one in competitions]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda scored: shifted(scored, 1), "one row too low"), (scaled(1.25, "tes", "pcs"), "another scale")],
)
def test_one_wrong_event_among_four_is_questioned(spoil, cause):
    def spoil_first(scored):
        return [*spoil(scored[::4]), *(one for row, one in enumerate(scored) if row % 4)]

    found = causes(SKATING, in_events(skating(each=64, error=1, names=NAMES[:13])), spoil_first)
    assert sum(cause in (one or "") for one in found) >= 0.9 * len(found)


@pytest.mark.parametrize(
    ("sport", "competitions"),
    [
        (SKATING, skating(each=6, error=0.1)),
        (SKATING, skating(each=8, error=1.5)),
        (SKATING, skating(each=30, error=4)),
        (SKATING, in_events(skating(each=40, error=1.5))),
        (STROKES, table_tennis(skill=12)),
        (STROKES, table_tennis(skill=3)),
    ],
)
def test_true_labels_are_not_questioned(sport, competitions):
    assert not any(causes(sport, competitions, list))


def test_a_model_that_guesses_questions_no_more_than_chance_allows():
    found = causes(STROKES, table_tennis(skill=0), list)
    assert sum(map(bool, found)) <= 0.1 * len(found)


def test_a_break_without_a_simple_cause_names_its_worst_rows():
    *earlier, last = (one.scored for one in skating(names="ABC"))
    question = review(
        SKATING, [*last[:12], *scaled(3, "tes")(last[12:13]), *scaled(0, "tes", "pcs")(last[13:])], earlier
    )
    assert question.cause is None
    assert sorted(question.suspects) == [f"labels.csv line {row + 2} ({row}.mp4)" for row in (12, 13, 14)]


def test_a_class_that_the_model_never_learnt_is_no_mistake():
    assert not any(causes(STROKES, table_tennis(), renamed({LABELS[0]: "Lob", LABELS[1]: "Smash"})))


def alerts(competitions, approved=()):
    return [" ".join(row.alerts) for row in track_record(SKATING, competitions, approved)]


def test_wrong_competitions_do_not_become_the_record_unless_approved():
    competitions = skating(names="ABCDEFGH")
    competitions[2:] = [
        replace(one, scored=scaled(1.3, "tes", "pcs")(one.scored)) for one in competitions[2:]
    ]
    assert ["breaks with" in text for text in alerts(competitions)] == [False] * 2 + [True] * 6
    assert "breaks with" not in alerts(competitions, approved="CDEFG")[-1]


def test_a_late_row_does_not_take_the_place_of_its_competition_in_the_record():
    first, second, third = skating(names="ABC")
    late = replace(second, version=2, scored=second.scored[:1])
    *_, last = reviewed(SKATING, [first, second, late, third], "AB")
    assert last.record == [first, second]


def test_a_run_of_errors_to_one_side_is_an_alert():
    competitions = skating(names="ABCDEFG")
    assert not any(alerts(competitions))
    competitions[3:] = [
        replace(one, scored=scaled(1.06, "tes", "pcs")(one.scored)) for one in competitions[3:]
    ]
    *quiet, last = alerts(competitions)
    assert not any(quiet)
    assert "From D to G, 4 competitions in a row have erred to one side, with a typical bias of -3" in last


def test_input_drift_is_an_alert():
    *earlier, last = skating(names="ABC")
    assert alerts([*earlier, replace(last, drift=1.3)])[-1] == ""
    assert "input of C has drifted" in alerts([*earlier, replace(last, drift=2.0)])[-1]
