import pytest

from sidespin.inference.smoke_test import _agrees

RECORDED = {"label": "a", "timeline": [{"tes": 1.0}, {"tes": 2.0}], "warnings": ["Too short."]}


@pytest.mark.parametrize(
    ("change", "agrees"),
    [
        ({"label": "b", "warnings": [], "new": 1.0}, True),
        ({"timeline": [{"tes": 1.01}, {"tes": 2.0}]}, True),
        ({"timeline": [{"tes": 1.5}, {"tes": 2.0}]}, False),
        ({"timeline": [{"tes": 1.0}]}, False),
        ({"timeline": []}, False),
        ({"timeline": [{"tes": 1.0}, {"tes": 2.0}, {"tes": 0.0}]}, False),
    ],
)
def test_an_answer_agrees_if_it_has_all_the_recorded_numbers(change, agrees):
    assert _agrees(RECORDED, RECORDED | change) is agrees
