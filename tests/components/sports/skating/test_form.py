"""A forecast from the skater's form, through the pipeline."""

from sidespin.runs.records import Evaluation
from sidespin.sports.skating import SKATING
from tests.competitions import skating_rows, write_sheet
from tests.shortcuts import registered_here
from tests.workspaces import tiny_workspace


def test_the_gate_uses_no_mark_of_the_same_day_even_where_the_sheet_has_no_date(tmp_path):
    workspace = tiny_workspace(tmp_path / "rink", skating={"model": {"form": True, "ridge": {"share": 1}}})
    for number, dated in ((1, True), (2, True), (3, False)):
        rows = skating_rows(folder := tmp_path / f"cup-{number}", number)
        for place, row in enumerate(rows):
            row |= {"skater": f"Skater {place // 2}", "split": "test" if place % 2 else "train"}
            row["date"] = row["date"] if dated else ""
        workspace.add("skating", write_sheet(folder, rows))
    registered_here(workspace)

    [name] = Evaluation.names(workspace.store)
    results = Evaluation.load(workspace.store, name).results
    scored = SKATING.scored(results.samples, results.answers)
    used = {(one.competition, one.answer.earlier_marks) for one in scored}
    assert used == {("cup-1", 0), ("cup-2", 1), ("cup-3", 2)}
