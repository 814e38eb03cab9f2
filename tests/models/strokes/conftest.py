import pytest

from benchmarks.strokes_crossval import extract_event
from sidespin_models.strokes import family, synthetic
from tests.models.strokes.sample_strokes import CPU, sample_recipe


@pytest.fixture(scope="session")
def stroke_extractor():
    return family.extractor(sample_recipe(), CPU)


@pytest.fixture(scope="session")
def rendered_strokes(tmp_path_factory):
    """Six competitions, in folders named 1 to 6."""
    folder = tmp_path_factory.mktemp("strokes")
    for number in range(1, 7):
        synthetic.render(folder / str(number), number)
    return folder


@pytest.fixture(scope="session")
def stroke_examples(rendered_strokes, stroke_extractor):
    """The 72 clips of those competitions, oldest first."""
    events = [rendered_strokes / str(number) for number in range(1, 7)]
    cache = rendered_strokes / "features"
    return [example for event in events for example in extract_event(event, stroke_extractor, cache)]
