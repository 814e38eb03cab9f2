import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as PlainRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sidespin_models.skating.features.dataset import RoutineDataset
from sidespin_models.skating.networks import ridge as ridge_module
from sidespin_models.skating.networks.regression import MAX_STRETCH, solve
from sidespin_models.skating.networks.ridge import LENGTH_SCALE, MIRRORED, VARIANCES, Ridge
from tests.models.skating.sample_routines import examples_of, from_video, recipe_of


def solved(folder, routines, trained):
    """Scores for all routines, from a ridge that is fitted on the first `trained`."""
    settings, examples = recipe_of().model, examples_of(folder, routines)
    dataset = RoutineDataset(examples[:trained], settings)
    ridge = Ridge(dataset.domain, settings)
    ridge.fit(dataset)
    everything = RoutineDataset(examples, settings, dataset.domain)
    return ridge, everything, torch.stack([ridge.timeline(routine).sum(0) for routine in everything]).numpy()


def test_timelines_add_up_to_a_plain_ridge_regression_on_the_statistics(tmp_path):
    random = np.random.default_rng(0)
    truth = random.normal(30, 5, (16, 2))
    routines = [(from_video(random, 3 + n % 4), {"tes": y[0], "pcs": y[1]}) for n, y in enumerate(truth)]
    for features, targets in routines:
        features["runs"] += np.float16(targets["tes"] / 20)
    ridge, everything, scores = solved(tmp_path, routines, 12)

    columns = [np.ones((16, 1))]
    for place, name in enumerate(ridge.shapes):
        terms = [ridge.terms(routine)[place] for routine in everything]
        block = np.array([(a[:, :, None] * b[:, None]).mean(0).numpy() for a, b in terms], float)
        block = (np.triu(block) if name in MIRRORED else block).reshape(16, -1)
        block -= block[:12].mean(0)
        columns.append(
            block * (LENGTH_SCALE if name == "length" else (VARIANCES[name] / block[:12].var(0).sum()) ** 0.5)
        )
    design = np.hstack(columns)
    plain = PlainRidge(ridge.settings.penalty, fit_intercept=False)
    for ours, known in zip(scores.T, truth[:12].T, strict=True):
        centred = known - known.mean()
        left_out = cross_val_predict(plain, design[:12], centred, cv=LeaveOneOut())
        stretch = np.clip(left_out @ centred / (left_out @ left_out), 1, MAX_STRETCH)
        expected = known.mean() + stretch * plain.fit(design[:12], centred).predict(design)
        np.testing.assert_allclose(ours, expected, atol=1e-2)


def test_it_tells_the_order_of_two_elements_that_averages_cannot(tmp_path):
    random, routines = np.random.default_rng(0), []
    for number in range(40):
        video, place = 0.1 * random.normal(size=(30, 6)).astype(np.float32), random.integers(28)
        video[place, number % 2] = video[place + 1, 1 - number % 2] = 3
        routines.append(({"video": video}, {"tes": 30 + 5 * (number % 2), "pcs": 20}))
    scores = solved(tmp_path, routines, 30)[2][30:, 0]
    assert scores[1::2].min() > scores[0::2].max()


def test_length_tells_a_short_programme_from_a_free_one(tmp_path):
    random = np.random.default_rng(0)
    routines = [
        (from_video(random, 24 if n % 2 else 16), {"tes": 30 + 30 * (n % 2), "pcs": 20}) for n in range(50)
    ]
    assert solved(tmp_path, routines, 40)[2][40:, 0].reshape(5, 2).mean(0) == pytest.approx([30, 60], abs=4)


def test_forecasts_are_those_of_a_ridge_on_the_earlier_competitions():
    torch.manual_seed(0)
    design, scores, noise = torch.randn(600, 5), torch.randn(600, 2), torch.rand(600) + 0.5
    competitions = torch.randperm(600).split([100, 100, 300, 100])
    solution = solve(design, scores + design[:, :2], noise, competitions)

    def plain(rows):
        fit = PlainRidge(1, fit_intercept=False)
        return fit.fit(design[rows], (scores + design[:, :2])[rows], 1 / noise[rows].numpy())

    stretch = (solution.weights / torch.tensor(plain(slice(None)).coef_.T))[0].numpy()
    assert stretch == pytest.approx(1, abs=0.05)
    assert solution.forecasts[torch.cat(competitions[:2])].isnan().all()
    for number in (2, 3):
        expected = plain(torch.cat(competitions[:number])).predict(design[competitions[number]])
        np.testing.assert_allclose(solution.forecasts[competitions[number]], stretch * expected, atol=1e-4)


def test_routines_beyond_the_landmarks_are_still_learnt_from(tmp_path, monkeypatch):
    random, routines = np.random.default_rng(0), []
    for level in random.normal(size=240):
        video = random.normal(size=(12, 3)) + np.array([level, 0, 0])
        routines.append(
            ({"video": video.astype(np.float32)}, {"tes": 30 + random.normal(4 * level, 2), "pcs": 20})
        )
    truth = np.array([targets["tes"] for _, targets in routines[160:]])

    def error(trained):
        return np.mean((solved(tmp_path, routines, trained)[2][160:, 0] - truth) ** 2)

    exact, on_twenty = error(160), error(20)
    monkeypatch.setattr(ridge_module, "LANDMARKS", 20)
    assert error(160) < min(1.2 * exact, 0.8 * on_twenty)
