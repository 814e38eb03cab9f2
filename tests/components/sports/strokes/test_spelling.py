from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sidespin.sports.strokes import labels
from sidespin.sports.strokes.spelling import canonical, mistakes
from sidespin_models.strokes.taxonomy import NEGATIVE, STROKES
from tests.components.sheets.folders import MemoryFolder

TABLE = dict.fromkeys((*STROKES, NEGATIVE), 2)
HANDS = {"Forehand": 5, "Backhand": 4}
TENNIS = {"Ground Backhand Drive": 9, "Ground Forehand Drive": 1, "Overhead Forehand Serve": 2}


@pytest.mark.parametrize(
    "typed", ["SERVE FOREHAND TOPSPIN", "serve_forehand_topspin", " Serve  fore-hand Top Spin"]
)
def test_case_and_spacing_give_one_spelling(typed):
    assert canonical(typed) == "Serve Forehand Topspin"


@pytest.mark.parametrize(
    "valid",
    [
        TABLE,
        HANDS | {NEGATIVE: 1},
        HANDS | {"Serve": 1, "Forehand Volley": 9},
        {"Serve Forehand Loop": 1, NEGATIVE: 30},
        {"Vorhand": 3, "Rückhand": 2},
        {"Coup Droit": 2, "Revers": 3},
        {"Coup Droit Coupé": 1, "Coup Droit Plat": 9, "Revers Lifté": 2, "Bloc Défensif": 1, "Service": 9},
        {"Offensive Forehand Loop": 9, "Defensive Backhand Push": 9, "Serve Forehand": 2},
        {"Sijde": 3, "Slise": 2, "Lopp": 2},
        {"Forehand Out": 2, "Forehand Cut": 9, "Forehand Low": 1, "Forehand Lob": 9},
        {"Left Forehand Loop Right Leaning": 3, "Right Forehand Loop Left Leaning": 2},
        {"Forehand To Backhand": 9, "Backhand To Forehand": 1, "Gauche Droite": 5, "Droite Gauche": 1},
        {"正手拉球": 3, "反手拉球": 2},
        {"Drive": 10, "Driven Flight": 10, "Net Shot": 10, "Not A Stroke": 10, "Serving": 10, "Service": 10},
        {"Float Serve": 10, "Forehand Center": 10, "Backhand Corner": 10, "Forehand Shoot": 10},
        {"Forhend Topspin": 10, "Bekhend Topspin": 10, "Forhend Blok": 10},
        {"Forehand Topspin Backspin": 10, "Forehand Backspin Topspin": 10},
        {"Zone1": 3, "Zone2": 2, "Fhl": 2, "Bhl": 1},
        {"Forehand Chip": 3, "Forehand Chop": 1, "Forehand Flat": 1, "Forehand Lob": 1},
    ],
)
def test_other_label_sets_are_left_alone(valid):
    assert mistakes(valid, None) == {}


@pytest.mark.parametrize("sport", ["tennis", "table-tennis"])
def test_real_labels_pass_by_event_and_together(realdata, sport):
    sheets = [labels.read(MemoryFolder.listing(event), True) for event in (realdata / sport).iterdir()]
    counts = [Counter(row.values["label"] for row in sheet.rows) for sheet in sheets]
    assert len(counts) == 10
    assert not any(mistakes(count, None) for count in [*counts, sum(counts, Counter())])


@pytest.mark.parametrize("repeats", [1, 50])
@pytest.mark.parametrize(
    ("others", "typed", "nearest"),
    [
        (TABLE, "Serve Forehand Topsin", "Serve Forehand Topspin"),
        (TABLE, "Serve Forehand Push", "Defensive Forehand Push"),
        (TENNIS, "Ground Backhand Drve", "Ground Backhand Drive"),
        (TENNIS, "Net Forehand Volely", "Net Forehand Volley"),
        (HANDS, "Forhand", "Forehand"),
        ({}, "Negitive", NEGATIVE),
    ],
)
def test_a_slip_is_named_however_often_it_is_made(others, typed, nearest, repeats):
    assert mistakes(others | {typed: repeats}, None) == {typed: nearest}


@pytest.mark.parametrize(
    ("others", "typed", "nearest"),
    [
        (TABLE, "Forehand Offensive Flip", "Offensive Forehand Flip"),
        (TENNIS, "Ground Backhand", "Ground Backhand Drive"),
        (TENNIS, "Backhand Ground Drive", "Ground Backhand Drive"),
        (TENNIS, "Groundbackhand Drive", "Ground Backhand Drive"),
        ({"Bandeja": 4, "Vibora": 3}, "Bandeha", "Bandeja"),
    ],
)
def test_a_rare_variant_of_a_common_label_is_named(others, typed, nearest):
    assert mistakes(others | {typed: 1}, None) == {typed: nearest}


def test_listed_classes_are_the_only_valid_ones():
    assert mistakes({"Forhand": 1, "Backhand": 1, "Backhands": 1}, ["forhand", "BACKHAND"]) == {
        "Backhands": "Backhand"
    }


@given(st.sampled_from([*STROKES, *TENNIS]), st.integers(0, 30), st.sampled_from(["", "q", "qq"]))
def test_no_one_letter_slip_becomes_a_class(label, place, slip):
    typed = canonical(label[:place] + slip[:1] + label[place + (slip != "qq") :])
    others = TABLE if label in STROKES else TENNIS
    assume(typed not in others and len(typed.split()) == 3)
    assert list(mistakes(others | {typed: 1}, None)) == [typed]
