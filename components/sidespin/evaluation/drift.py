"""How far each competition's features lie from those that a model was trained on."""

from collections.abc import Callable, Sequence

import numpy as np

from sidespin.interface.samples import Sample

_MOST_FOR_REFERENCE = 600


def feature_drift(
    train: Sequence[Sample], test: Sequence[Sample], summarise: Callable[[Sequence[Sample]], np.ndarray]
) -> dict[str, dict[str, float]]:
    """By part and competition, the root-mean-square z-score. `summarise` gives `[samples, width]`."""
    train = train[:: 1 + len(train) // _MOST_FOR_REFERENCE]
    reference = summarise(train)
    varies = reference.std(axis=0) > 0
    mean, spread = reference[:, varies].mean(axis=0), reference[:, varies].std(axis=0)

    def distances(samples: Sequence[Sample], summaries: np.ndarray) -> dict[str, float]:
        competitions = np.array([sample.competition for sample in samples])
        return {
            name: float(np.sqrt(np.mean(((summaries[competitions == name][:, varies] - mean) / spread) ** 2)))
            for name in dict.fromkeys(sample.competition for sample in samples)
        }

    return {"train": distances(train, reference), "test": distances(test, summarise(test))}
