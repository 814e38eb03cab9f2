import os
import pwd
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from benchmarks.speed.strokes_weights import random_rt_detr
from sidespin_models.encoders import trace_cache
from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.sound import Whisper
from sidespin_models.encoders.trace_cache import traced
from sidespin_models.encoders.tracing import NotTraceable, Trace
from sidespin_models.encoders.video import FrameEncoder, run_encoder
from sidespin_models.encoders.weights import current_revision
from sidespin_models.errors import InputError
from sidespin_models.gpu.checks import without_fast_paths
from sidespin_models.players.detection import PersonDetector
from sidespin_models.recipe import Pretrained
from tests.models.encoders import small
from tests.models.encoders.small import CPU


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def pictures(*shape):
    return (127 + 40 * noise(*shape, 3)).clamp(0, 255).byte()


def dinov2(folder, **changes):
    config = transformers.Dinov2Config(image_size=32, patch_size=8, **small.SMALL | changes)
    return small.saved(folder, transformers.Dinov2Model, config)


@pytest.mark.parametrize("kind", ["resnet", "dinov2", "whisper"])
def test_a_saved_trace_gives_the_librarys_output_for_any_batch(tmp_path, kind):
    if kind == "whisper":
        network = Whisper(Pretrained(name="openai/whisper-tiny"), 0.4, CPU, fast_dtype(CPU))
        inputs = noise(7, 6400)
    else:
        weights = Pretrained(name="timm/resnet18.a1_in1k") if kind == "resnet" else dinov2(tmp_path)
        network, inputs = FrameEncoder(weights, 48, CPU, fast_dtype(CPU)), pictures(7, 2, 48, 48)
    trace = Trace.from_bytes(Trace.record(network, inputs).to_bytes())
    for size in (1, 4, 7):
        assert torch.equal(trace(inputs[:size]), network(inputs[:size]))


def test_constants_keep_their_layout_and_are_not_changed_by_a_call():
    weight = noise(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)

    def network(batch):
        return weight[:1].expand(len(batch), -1, -1, -1).clone() * torch.tensor(2.0).add_(batch.sum())

    trace = Trace.from_bytes(Trace.record(network, noise(1, 2)).to_bytes())
    for batch in (noise(5, 2), noise(4, 2)):
        torch.testing.assert_close(trace(batch), network(batch), rtol=0, atol=0, check_stride=True)


UNTRACEABLE = {
    "a loop over the batch": lambda batch: torch.stack([row.exp() for row in batch]),
    "a constant for each batch": lambda batch: batch * torch.tensor([len(batch)]),
    "a size that is not linear": lambda batch: batch.repeat(1, len(batch) ** 2),
    "a number taken out": lambda batch: batch * batch.sum().item(),
    "a way round PyTorch": lambda batch: torch.from_numpy(batch.numpy() * 2),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_cache, "traces_folder", lambda: tmp_path / "traces")
    return tmp_path / "traces"


@pytest.mark.parametrize("network", UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_a_network_that_cannot_be_traced_runs_as_it_is(folder, network):
    assert torch.equal(traced(lambda: network, CPU)(noise(5, 2)), network(noise(5, 2)))
    assert not any(folder.iterdir())


def test_an_input_that_takes_another_branch_goes_to_the_library(folder):
    def network(batch):
        return batch if batch.any() else batch + 1

    with pytest.raises(NotTraceable):
        Trace.record(network, noise(1, 2))(torch.zeros(1, 2))
    assert traced(lambda: network, CPU)(torch.zeros(1, 2)).tolist() == [[1, 1]]


class Library:
    def __init__(self):
        self.loads = 0

    def load(self):
        self.loads += 1
        return nn.Tanh()

    def run(self, *key, width=2):
        """As a new process would."""
        assert torch.equal(traced(self.load, CPU, *key)(noise(4, width)), noise(4, width).tanh())
        return self.loads


def test_the_library_is_loaded_once_for_each_key_shape_and_software(folder, monkeypatch):
    library = Library()
    assert [library.run("a"), library.run("a"), library.run("b"), library.run("a", width=3)] == [1, 1, 2, 3]
    assert library.run("a", width=3) == 3
    monkeypatch.setattr(trace_cache, "_SOFTWARE", "upgraded")
    assert library.run("a") == 4
    with without_fast_paths():
        assert library.run("a") == 5


def test_a_process_traces_only_a_few_shapes(folder):
    encode = traced(nn.Tanh, CPU)
    assert all(torch.equal(encode(noise(2, width)), noise(2, width).tanh()) for width in range(1, 9))
    assert len([*folder.iterdir()]) == 4


def test_other_weights_in_the_same_folder_get_their_own_trace(folder, tmp_path):
    runs = pictures(1, 1, 32, 32)
    for layers in (1, 2):
        weights = dinov2(tmp_path / "model", num_hidden_layers=layers)
        expected = FrameEncoder(weights, 32, CPU, torch.float32)(runs)
        assert torch.equal(run_encoder(weights, 1, 32, CPU, torch.float32)(runs), expected)


def test_each_number_format_has_its_own_trace(folder, tmp_path):
    weights, runs = dinov2(tmp_path / "model"), pictures(1, 1, 32, 32)
    for dtype in (torch.float32, torch.bfloat16):
        expected = FrameEncoder(weights, 32, CPU, dtype)(runs)
        assert torch.equal(run_encoder(weights, 1, 32, CPU, dtype)(runs), expected)


def test_weights_that_are_replaced_in_the_hubs_cache_get_their_own_trace(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    weights, runs = Pretrained(name="a/b", revision="1" * 40), pictures(1, 1, 32, 32)
    for layers in (1, 2):
        dinov2(tmp_path / "models--a--b" / "snapshots" / weights.revision, num_hidden_layers=layers)
        expected = FrameEncoder(weights, 32, CPU, torch.float32)(runs)
        assert torch.equal(run_encoder(weights, 1, 32, CPU, torch.float32)(runs), expected)


def test_a_running_detector_does_not_trace_weights_that_have_changed_under_it(folder, tmp_path):
    weights, frames = random_rt_detr(tmp_path / "model", small=True), np.zeros((1, 8, 8, 3), np.uint8)
    weights = weights.model_copy(update={"revision": current_revision(weights)})
    PersonDetector(weights, 128, CPU)(frames)
    detect = PersonDetector(weights, 160, CPU)
    with (tmp_path / "model" / "model.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"1234")
    with pytest.raises(InputError, match="have changed"):
        detect(frames)


def test_a_network_too_large_for_the_cache_is_not_traced(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_cache, "_LARGEST_WEIGHTS_BYTES", 10_000)
    run_encoder(dinov2(tmp_path / "model"), 1, 32, CPU, torch.float32)(pictures(1, 1, 32, 32))
    assert not folder.exists()


def test_an_input_that_lies_otherwise_in_memory_goes_to_the_library(folder):
    encode = traced(lambda: lambda batch: batch.contiguous().view(-1), CPU)
    for batch in (noise(2, 3, 3), noise(2, 3, 3).mT):
        assert torch.equal(encode(batch), batch.flatten())


def test_a_user_without_a_home_does_without_traces(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    library = Library()
    assert [library.run(), library.run()] == [1, 2]


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: content[:-1] + b"?"])
def test_a_damaged_trace_is_made_again(folder, damage):
    library = Library()
    library.run()
    [path] = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [library.run(), library.run()] == [2, 2]


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.touch()
    library = Library()
    assert [library.run(), library.run()] == [1, 2]


def test_writers_at_once_leave_one_whole_file(folder):
    library = Library()
    with ThreadPoolExecutor(4) as pool:
        loads = max(pool.map(library.run, ["a"] * 4))
    assert len([*folder.iterdir()]) == 1
    assert library.run("a") == loads


def test_the_least_recently_used_traces_go_first(folder, monkeypatch):
    library = Library()
    library.run("used")
    [path] = folder.iterdir()
    monkeypatch.setattr(trace_cache, "_LIMIT_BYTES", 2.5 * path.stat().st_size)
    library.run("idle")
    for each in folder.iterdir():
        os.utime(each, (1, 1 if each == path else 2))
    assert [library.run(key) for key in ("used", "new", "used", "new", "idle")] == [2, 3, 3, 3, 4]
