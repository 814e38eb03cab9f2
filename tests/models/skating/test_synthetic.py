import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sidespin_models.interface import Recording
from sidespin_models.skating.features.extraction import SkatingExtractor
from sidespin_models.skating.sample import RoutineCut
from sidespin_models.skating.settings import SkatingFeatures
from sidespin_models.skating.synthetic import DEMO_FEATURES, render
from tests.models.encoders.small import CPU


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("competition") for _ in range(4)]
    for number, folder in enumerate(folders, 1):
        render(folder, number)
    return folders


@pytest.fixture(scope="module")
def sheet(folders):
    return pd.concat(pd.read_csv(folder / "labels.csv").assign(folder=folder) for folder in folders)


def test_sheets_add_up_and_competitions_are_small_and_in_order(folders, sheet):
    assert np.allclose(sheet.total, sheet.tes + sheet.pcs - sheet.deductions)
    assert sheet.date.is_monotonic_increasing and sheet.date.nunique() == 4
    assert sum(path.stat().st_size for folder in folders for path in folder.iterdir()) < 4 / 7 * 1.8e6


def test_a_number_always_gives_the_same_files(folders, tmp_path):
    render(tmp_path, 1)
    assert all(path.read_bytes() == (tmp_path / path.name).read_bytes() for path in folders[0].iterdir())


def test_tes_can_be_learned_from_the_picture_and_pcs_from_the_sound(sheet):
    recordings = [
        Recording(row.folder / row.video, row.video, {}, {row.video: RoutineCut()})
        for row in sheet.itertuples()
    ]
    extractor = SkatingExtractor(SkatingFeatures(**DEMO_FEATURES), CPU)
    features = {result.key: result.features for result in extractor.extract(recordings)}
    for kind, scores in (("runs", sheet.tes.to_numpy()), ("audio", sheet.pcs.to_numpy())):
        means = np.stack([features[video][kind].mean(0, dtype=float) for video in sheet.video])
        probe = make_pipeline(StandardScaler(), Ridge(100)).fit(means[:24], scores[:24])
        assert spearmanr(probe.predict(means[24:]), scores[24:]).statistic > 0.8
