import pytest

from benchmarks.rallies_data import FeatureCache
from sidespin_models.rallies import synthetic
from tests.models.rallies.sample_rallies import fit, sample_recipe


@pytest.fixture(scope="session")
def rendered_rallies(tmp_path_factory):
    """Three competitions, in folders named 1 to 3."""
    folder = tmp_path_factory.mktemp("rallies")
    for number in (1, 2, 3):
        synthetic.render(folder / str(number), number)
    return folder


@pytest.fixture(scope="session")
def rally_examples(rendered_rallies):
    cache = FeatureCache(sample_recipe(), rendered_rallies)
    return [example for number in "123" for example in cache.match(rendered_rallies / number)]


@pytest.fixture(scope="session")
def rally_model(rally_examples, tmp_path_factory):
    """It has not seen the third competition."""
    return fit(rally_examples[:8], tmp_path_factory.mktemp("model"), model={"training": {"epochs": 40}})
