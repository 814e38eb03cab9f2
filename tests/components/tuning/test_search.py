import json
import time
from unittest.mock import patch

import numpy as np
import pytest
import yaml

from sidespin.maintenance.gc import DAY, find_garbage
from sidespin.registry.connection import mlflow_client
from sidespin.runs.records import FoldScore
from sidespin.tuning.cross_validation import CrossValidation
from sidespin.tuning.results import Difference
from sidespin_models.errors import InputError
from tests.competitions import skating_competition
from tests.shortcuts import extracted_here, workers_here
from tests.workspaces import change_settings, sidespin

BATCHES = ["model.training.batch=[4, 8]"]


def tuned(workspace, search=BATCHES, **counts):
    with workers_here():
        return workspace.tune("skating", search, **{"folds": 2} | counts)


def watched_fits(**options):
    return patch.object(
        CrossValidation, "score", autospec=True, **{"side_effect": CrossValidation.score} | options
    )


@pytest.mark.usefixtures("forks")
def test_a_search_on_ray_outlasts_a_diverging_trial_and_changes_no_decision(candidate):
    before = {entry.key for entry in candidate.store.entries("")}
    arguments = "tune", "skating", "--search", "model.training.rate=[1e-2, 1e30]", "--folds", 2
    result = json.loads(sidespin(candidate, *arguments, "--json").stdout)

    [diverged] = [trial for trial in result["trials"] if trial["error"]]
    assert len(result["trials"]) == 3 and diverged["settings"] == {"model.training.rate": 1e30}
    assert "diverged" in diverged["error"]
    today, best = result["trials"][0], result["trials"][result["best_trial"]]
    assert result["difference"]["mean"] == pytest.approx(best["loss"] - today["loss"])
    for key in {entry.key for entry in candidate.store.entries("")} - before:
        assert key.startswith("runs/") and json.loads(candidate.store.read(key))

    with mlflow_client(candidate.settings) as client:
        assert len(client.search_model_versions()) == 1
        search = client.get_run(result["mlflow_run"]).info
        assert search.run_name.startswith("search on data version")
        experiment = search.experiment_id
        runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{result['mlflow_run']}'")
    logged = {run.info.run_name: run.data.metrics.get("loss") for run in runs}
    assert len(runs) == 3 and logged["today's settings"] == today["loss"]

    with workers_here():
        again = sidespin(candidate, *arguments)
    assert "1 are still to be scored" in again.stderr
    printed = yaml.safe_load(again.stdout[again.stdout.index("\n# ") :])
    assert printed == result["best"]
    pasted = change_settings(candidate.folder, **printed).settings
    assert pasted.skating.model.training.rate == best["settings"]["model.training.rate"]


def test_no_fit_sees_the_test_set_or_a_copy_of_it_and_no_copy_crosses_folds(workspace, tmp_path):
    cups = [skating_competition(tmp_path, number) for number in range(1, 8)]
    for source, copy in ((cups[6] / "00.npy", cups[0] / "01.npy"), (cups[1] / "02.npy", cups[2] / "03.npy")):
        np.save(copy, np.load(source)[2:] * 1.01)
    workspace.add("skating", *cups)
    with watched_fits() as score:
        result = tuned(workspace, trials=2)

    test = {sample.competition for sample in extracted_here(workspace).split_record.split.test}
    assert test == {"cup-05", "cup-06", "cup-07"}
    outside = {(f"cup-0{cup}", f"0{index}.npy") for cup in range(1, 5) for index in range(8)}
    assert score.call_count == 4
    for call in score.call_args_list:
        [fold] = call.args[2]
        seen = {(sample.competition, sample.video) for sample in fold.samples}
        assert seen == outside - {("cup-01", "01.npy"), ("cup-03", "03.npy")}
    assert result.samples == 30


def test_an_interrupted_search_goes_on_where_it_stopped_and_gc_keeps_it_for_two_weeks(candidate):
    def stop_at_the_fourth(*arguments, real=CrossValidation.score):
        if score.call_count == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    with watched_fits(side_effect=stop_at_the_fourth) as score, pytest.raises(KeyboardInterrupt):
        tuned(candidate)
    stored = {entry.key for entry in candidate.store.entries(f"{FoldScore.FOLDER}/")}
    freed = [
        {one.entry.key for one in find_garbage(candidate.settings, time.time() + n * DAY)} for n in (3, 15)
    ]
    assert stored and not stored & freed[0] and stored <= freed[1]

    with watched_fits() as score:
        result = tuned(candidate)
    assert score.call_count == 3 * 2 - 3 and not any(trial.error for trial in result.trials)


def test_a_search_that_cannot_work_says_why(workspace, cups):
    with pytest.raises(InputError, match="Training needs 4 valid routines"):
        tuned(workspace)
    with pytest.raises(InputError, match=r"tuning\.trials is not valid"):
        tuned(workspace, trials=1)
    workspace.add("skating", *cups[:2])
    with pytest.raises(InputError, match="3 competitions outside the gate's test set"):
        tuned(workspace)


def test_todays_settings_must_train(candidate):
    workspace = change_settings(candidate.folder, skating={"model": {"training": {"rate": 1e30}}})
    with pytest.raises(InputError, match=r"Today's settings fail.*diverged"):
        tuned(workspace, trials=2)


def test_a_failure_is_not_remembered_once_its_cause_is_gone(candidate):
    with watched_fits(side_effect=InputError("Download them again.")), pytest.raises(InputError):
        tuned(candidate, ["model.ridge.share=[1]"])
    result = tuned(candidate, ["model.ridge.share=[1]"])
    assert [trial.error for trial in result.trials] == [None, None]
    assert ("Merge this" in result.as_yaml()) == ("keep" not in result.message.casefold())


def test_the_best_of_many_equal_trials_is_not_taken_for_a_gain():
    rng, folds = np.random.default_rng(0), np.arange(20) % 5
    found = [Difference.of_best(rng.normal(5, 1, (20, 20)), folds) for _ in range(400)]
    assert np.mean([one.interval[1] < 0 for one in found]) > 0.15
    assert np.mean([one.adjusted_interval[1] < 0 for one in found]) < 0.04
    assert np.mean([one.is_gain for one in found]) < 0.3 < np.mean([one.expected < 0 for one in found])
    assert np.mean([one.mean for one in found]) < -0.3
    assert abs(np.mean([one.expected for one in found])) < 0.05

    losses = rng.normal(5, 0.3, (20, 20))
    losses[7] -= 1
    real = Difference.of_best(losses, folds)
    assert real.adjusted_interval[1] < 0 and real.expected == pytest.approx(real.mean)
