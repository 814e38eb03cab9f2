import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sidespin_models.gpu.checks import recorded
from sidespin_models.gpu.graphs import GraphedFunction, warm_up
from sidespin_models.interface import TrainingData
from sidespin_models.skating.training import scan
from sidespin_models.skating.training.train import train_mixer
from sidespin_models.training.context import TrainContext
from tests.models.skating.sample_routines import examples_of, from_video, recipe_of


def graph_of(function, cuda):
    inputs, stream = [torch.zeros(3, device=cuda, requires_grad=True)], torch.cuda.Stream(cuda)
    warm_up(function, inputs, stream)
    return GraphedFunction(function, inputs, stream)


def test_a_replay_leaves_the_gradients_of_earlier_ones_alone(cuda):
    square = graph_of(lambda values: (values * values,), cuda)
    leaves = [torch.full((3,), value, device=cuda, requires_grad=True) for value in (2.0, 5.0)]
    for leaf in leaves:
        square(leaf)[0].sum().backward()
    assert [leaf.grad.tolist() for leaf in leaves] == [[4] * 3, [10] * 3]


def test_no_garbage_is_collected_during_a_capture_and_a_graph_needs_no_collection(cuda):
    collecting = []
    graph = graph_of(lambda values: collecting.append(gc.isenabled()) or (values.sin(),), cuda)
    assert collecting == [True, False] and gc.isenabled()
    graph(torch.ones(3, device=cuda, requires_grad=True))[0].sum().backward()
    alive = weakref.ref(graph)
    del graph
    assert alive() is None


@pytest.fixture
def train_briefly(cuda, tmp_path):
    """Returns the weights after two epochs of one batch."""
    random = np.random.default_rng(0)
    routines = [(from_video(random, clips=2), {"tes": 30.0 + n, "pcs": 20.0 - n}) for n in range(4)]
    data = TrainingData(examples_of(tmp_path, routines), [])

    def weights(device=cuda):

        return (
            train_mixer(data, recipe_of(epochs=2).model, TrainContext(device), seed=0)[0].cpu().state_dict()
        )

    return weights


def test_a_fault_that_weights_of_zero_hide_is_found_in_the_second_epoch(train_briefly, monkeypatch):
    class NoGradients(GraphedFunction):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            gradients = self.input_gradients
            self.backward = SimpleNamespace(
                graph=self.backward, replay=lambda: [gradient.zero_() for gradient in gradients]
            )

    monkeypatch.setattr(scan, "GraphedFunction", NoGradients)
    train_briefly()
    assert [check.summary for check in recorded()] == [
        "Skating-Mixer training: CUDA graphs, compiled, bf16",
        "Skating-Mixer training: CUDA graphs, compiled, bf16 failed its check",
        "Skating-Mixer training: CUDA graphs, bf16 failed its check",
    ]


def test_a_capture_that_fails_costs_speed_only(train_briefly, monkeypatch):
    slots = scan._slots
    monkeypatch.setattr(scan, "_slots", lambda tokens, rows: slots(tokens, rows) + 0 * tokens.sum().item())
    weights = train_briefly()
    assert [bool(check.problem) for check in recorded()] == [True, True]
    expected = train_briefly(torch.device("cpu"))
    torch.testing.assert_close(
        weights["network.head.weight"], expected["network.head.weight"], atol=1e-3, rtol=0
    )


def test_graphs_are_freed_when_memory_runs_out(train_briefly, monkeypatch):
    graphs, alive = weakref.WeakSet(), []

    class OutOfMemoryOnce(GraphedFunction):
        def __init__(self, *arguments):
            alive.append(len(graphs))
            super().__init__(*arguments)
            graphs.add(self)

        def __call__(self, *inputs):
            if len(alive) == 1:
                raise torch.OutOfMemoryError
            return super().__call__(*inputs)

    monkeypatch.setattr(scan, "GraphedFunction", OutOfMemoryOnce)
    train_briefly()
    assert alive == [0, 0]
    assert [check.problem for check in recorded()] == [None]
