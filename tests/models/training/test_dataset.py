import gc
import weakref

import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file

from sidespin_models.errors import InfrastructureError
from sidespin_models.training.dataset import FeatureDataset, load_features


def test_features_beyond_the_memory_allowed_are_streamed_and_no_file_stays_open(tmp_path):
    paths = [tmp_path / str(number) for number in range(5000)]
    for number, path in enumerate(paths):
        save_file({"video": np.full(25, number, np.float32)}, path)
    dataset = FeatureDataset(paths, lambda features: features["video"], memory=1000)
    open_before = psutil.Process().num_fds()

    held = [weakref.ref(array) for array in dataset]
    gc.collect()
    assert sum(reference() is not None for reference in held) == 10
    everything = list(dataset)
    assert [array[0] for array in everything] == list(range(5000))
    assert psutil.Process().num_fds() <= open_before


def test_a_damaged_file_is_named(tmp_path):
    save_file({"video": np.zeros(100)}, path := tmp_path / "routine")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InfrastructureError, match="routine cannot be read"):
        load_features(path)
