"""Stored features, read when they are needed, so that there may be more of them than memory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from sidespin_models.errors import InfrastructureError

Prepared = TypeVar("Prepared")

MEMORY = 2**30


def load_features(path: Path) -> dict[str, np.ndarray]:
    """Reads rather than maps, so that no file stays open."""
    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise InfrastructureError(f"The features in {path} cannot be read ({error}). Run again.") from error


class FeatureDataset(Generic[Prepared]):
    """Feature files by index, each passed through `prepare`.

    The first `memory` bytes of files stay in memory and the rest are read each time. Under shuffled
    epochs that does better than evicting the least recently used.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        prepare: Callable[[dict[str, np.ndarray]], Prepared],
        memory: int = MEMORY,
    ) -> None:
        self.paths = paths
        self.prepare = prepare
        self.room = memory
        self.kept: dict[int, Prepared] = {}

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Prepared]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Prepared:
        if index in self.kept:
            return self.kept[index]
        features = load_features(self.paths[index])
        prepared = self.prepare(features)
        size = sum(array.nbytes for array in features.values())
        if size <= self.room:
            self.room -= size
            self.kept[index] = prepared
        return prepared
