"""What every sport's types must keep to."""

import json
from pathlib import Path

import pytest

from sidespin.sports import SPORTS
from sidespin.sports.rallies import RALLIES

RECORDED = json.loads((Path(__file__).parents[2] / "released" / "0.1.0.json").read_text())


@pytest.mark.parametrize("sport", SPORTS.values(), ids=SPORTS)
def test_the_types_have_the_sheets_columns(sport):
    # The targets of rallies are gathered from many rows.
    targets = {} if sport is RALLIES else {"target": sport.targets}
    for role, model in ({"cut": sport.cut, "detail": sport.details} | targets).items():
        assert list(model.model_fields) == [one.name for one in sport.labels.COLUMNS if one.role == role]


@pytest.mark.parametrize("sport", RECORDED)
def test_a_released_answer_dumps_as_it_was_written(sport):
    for recorded in RECORDED[sport]:
        answer = {name: value for name, value in recorded.items() if name != "video"}
        assert json.dumps(SPORTS[sport].prediction(**answer).model_dump()) == json.dumps(answer)
