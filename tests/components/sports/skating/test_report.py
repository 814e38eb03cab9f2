from dataclasses import replace
from xml.etree import ElementTree

import pytest

from sidespin.interface.samples import Predicted
from sidespin.sports.skating import SKATING, report
from sidespin_models.errors import InputError
from sidespin_models.skating.prediction import ScoreIntervals
from tests.components.sports.answers import routine_answer, routines, sample


def scored(video, tes, **details):
    return Predicted(
        video, SKATING.cut(), SKATING.details(**details), SKATING.prediction(**routine_answer(tes, 20.0))
    )


def test_each_event_is_ranked_by_itself():
    table = report.table(
        [
            scored("a", 30.0, segment="short"),
            scored("b", 60.0, segment="free"),
            scored("c", 31.0, segment="short", deductions=-2.0),
            scored("d", 30.0, segment="short"),
        ],
        brief=True,
    )
    assert table.header == ["segment", "place", "video", "tes", "pcs", "deductions", "total"]
    assert [(row[1], row[2], row[-1]) for row in table.rows] == [
        (1, "b", 80),
        (1, "a", 50),
        (1, "d", 50),
        (3, "c", 49),
    ]


def test_intervals_marks_and_remarks_follow_the_first_columns_and_errors_come_last():
    plain = scored("a", 30.0, deductions=1.0)
    intervals = ScoreIntervals(tes=(25, 35), pcs=(18, 22), total=(44, 56))
    answer = plain.answer.model_copy(update={"intervals": intervals, "warnings": ["Short.", "Silent."]})
    answered = replace(plain, answer=answer, version=3, marks=SKATING.targets(tes=33, pcs=19))
    table = report.table([replace(scored("b", 0.0), answer=None, error="Blank."), answered])
    first, last = (dict(zip(table.header, row, strict=True)) for row in table.rows)
    assert list(first.items()) == [
        *{"place": 1, "video": "a", "tes": 30, "pcs": 20, "deductions": 1, "total": 49}.items(),
        *{"total_low": 43, "total_high": 55, "tes_low": 25, "tes_high": 35, "pcs_low": 18}.items(),
        *{"pcs_high": 22, "judged_tes": 33, "judged_pcs": 19, "total_error": -2, "version": 3}.items(),
        *{"seen_in_training": "no", "warnings": "Short. Silent.", "error": None}.items(),
    ]
    assert (last["place"], last["total"], last["error"]) == (None, None, "Blank.")


def test_a_perfect_model_has_the_judges_standings():
    tables = report.panels(SKATING.scored(*routines(["A", "B"], each=3, error=0)))[2].tables
    assert [table.title for table in tables] == ["A women short", "B women short"]
    assert [row[1:3] for row in tables[0].rows] == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_timelines_keep_names_as_text(tmp_path):
    name = r"$\notmath$ <b>選手</b>"
    for file in ("t.svg", "t.PNG"):
        report.export([scored("a", 30.0, skater=name)], tmp_path / file)
    assert name in ElementTree.parse(tmp_path / "t.svg").getroot().itertext()
    assert (tmp_path / "t.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="up to 100 timelines"):
        report.check_export([scored("a", 30.0)] * 101, tmp_path / "t.svg")


def test_bias_is_shown_by_score_band():
    marks = [20.0, 30.0, 40.0]
    scored = SKATING.scored([sample(tes=mark, pcs=mark) for mark in marks], [routine_answer(30, 30)] * 3)
    [bands] = report.panels(scored)[1].tables
    assert [row[-1] for row in bands.rows] == ["+20.00", "+0.00", "-20.00"]


def test_the_report_says_when_its_scores_are_forecasts():
    shown = {"blind_scores": SKATING.targets(tes=27, pcs=25), "earlier_marks": 2}
    forecast = SKATING.scored([sample(tes=30, pcs=30)], [routine_answer(30, 29) | shown])
    panel = report.panels(forecast)[0]
    assert panel.tables[0].rows == [("Forecast", 1), ("Blind score", 8)]


def test_a_forecast_stands_beside_its_blind_total():
    plain = scored("a", 30.0, deductions=1.0)
    shown = {"blind_scores": SKATING.targets(tes=27, pcs=19), "earlier_marks": 2}
    forecast = replace(plain, answer=plain.answer.model_copy(update=shown))
    table = report.table([forecast], brief=True)
    assert list(zip(table.header, table.rows[0], strict=True))[-3:] == [
        ("total", 49),
        ("blind_total", 45),
        ("earlier_marks", 2),
    ]
    assert len(report.summary(forecast).figures) == len(report.summary(plain).figures) + 1
