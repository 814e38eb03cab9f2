import copy

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

from sidespin_models.encoders.batching import Batcher, TokenBuffer
from sidespin_models.encoders.precision import fast_dtype, frozen_network
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.gpu.checks import PathCheck, record, recorded, start_checks
from sidespin_models.gpu.device import gpu_problem
from sidespin_models.gpu.fast_path import FastPath, relative_error, with_compiled
from sidespin_models.recipe import Pretrained

ONE = torch.ones(1)


class Doubling:
    """Counts its calls, and raises `error` from call number `works_for` on."""

    def __init__(self, factor=2.0, works_for=None, error=RuntimeError("No compiler.\nA long trace.")):  # noqa: B008
        self.factor, self.works_for, self.error, self.calls = factor, works_for, error, 0

    def __call__(self, values):
        self.calls += 1
        if self.works_for is not None and self.calls > self.works_for:
            raise self.error
        return self.factor * values


def path_of(plain, **ways):
    return FastPath("doubling", plain, ways, relative_error, tolerance=0.01)


def summaries():
    return [check.summary for check in recorded()]


def test_a_way_that_agrees_serves_alone_after_one_check(caplog):
    plain, fast = Doubling(), Doubling(2.01)
    double = path_of(plain, fast=fast)
    assert [double(ONE).item() for _ in range(3)] == pytest.approx([2.01] * 3)
    assert (plain.calls, fast.calls) == (1, 3)
    assert recorded() == [PathCheck("doubling", "fast", error=pytest.approx(0.005, rel=0.01))]
    assert not caplog.records


@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        ({"factor": 3.0}, "It is 0.5 off the plain path, and 0.01 is allowed."),
        ({"factor": torch.nan}, "It is nan off the plain path, and 0.01 is allowed."),
        ({"works_for": 0}, "No compiler."),
    ],
)
def test_a_way_that_differs_or_raises_gives_way_to_the_next_and_the_user_is_told_once(
    broken, problem, caplog
):
    for _ in range(2):
        first = Doubling(**broken)
        double = path_of(Doubling(), first=first, second=Doubling(2.01))
        assert [double(ONE).item() for _ in range(2)] == pytest.approx([2.01] * 2)
        assert first.calls == 1
    assert summaries() == ["doubling: first failed its check", "doubling: second"]
    assert caplog.messages == [f"doubling: first failed its check, so a slower way is used. {problem}"]


def test_the_plain_path_takes_over_from_a_way_that_fails_later():
    double = path_of(Doubling(), fast=Doubling(2.01, works_for=2))
    assert [double(ONE).item() for _ in range(4)] == pytest.approx([2.01, 2.01, 2, 2])
    assert summaries() == ["doubling: fast", "doubling: fast failed its check"]


def test_a_way_that_crashes_the_gpu_ends_in_the_remedy():
    crash = torch.AcceleratorError("CUDA error: an illegal memory access was encountered\nA long trace.")
    double = path_of(Doubling(works_for=1, error=crash), fast=Doubling(works_for=0, error=crash))
    with pytest.raises(InfrastructureError, match=r"illegal memory access.*Set compute\.fast to false"):
        double(ONE)


def test_paths_that_write_to_the_same_memory_are_still_told_apart():
    shared = torch.zeros(1)
    assert path_of(shared.fill_, wrong=lambda value: shared.fill_(-value))(2.0).item() == 2
    assert summaries() == ["doubling: wrong failed its check"]


def test_bad_input_is_held_against_no_way():
    with pytest.raises(InputError):
        path_of(Doubling(works_for=0, error=InputError()), fast=Doubling(works_for=0))(ONE)
    assert path_of(Doubling(), fast=Doubling())(ONE * torch.nan).isnan()
    assert not recorded()


def test_switched_off_nothing_fast_runs():
    start_checks("off")
    fast = Doubling()
    assert path_of(Doubling(), fast=fast)(ONE) == 2
    assert not fast.calls and not recorded()
    assert fast_dtype(torch.device("cuda")) == fast_dtype(torch.device("cpu")) == torch.float32


def test_timed_every_call_is_checked_and_the_first_is_not_counted():
    start_checks("timed")
    plain = Doubling()
    double = path_of(plain, fast=Doubling())
    double(ONE)
    assert recorded()[0].speedup is None
    double(ONE)
    assert plain.calls == 2 and recorded()[0].speedup > 0


def test_a_workers_checks_are_logged_where_they_arrive(caplog):
    sent = [PathCheck("video decoding", "NVDEC"), PathCheck("video encoder", "fp16", "It overflows.")]
    record(sent + sent)
    assert recorded() == sent and caplog.messages == [sent[1].warning]


def test_memory_that_runs_out_inside_the_compiler_halves_the_batch_and_keeps_the_way():
    def compiled(batch):
        if len(batch) > 1:
            raise BackendCompilerFailed(compiled, torch.OutOfMemoryError(), None)
        return 2 * batch

    batcher, tokens = Batcher(path_of(Doubling(), compiled=compiled), 2, padded=True), TokenBuffer(2)
    for _ in range(2):
        batcher.add(ONE, tokens)
    assert (batcher.size, tokens.array.tolist(), summaries()) == (1, [[2], [2]], ["doubling: compiled"])


def test_modules_are_compiled_only_within_the_call(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda forward, **_: lambda values: -forward(values))
    network = nn.Sequential(nn.Identity())
    assert (with_compiled([network[0]], network)(ONE), network(ONE)) == (-1, 1)


def scaling(device, weight):
    model = nn.Linear(1, 1, bias=False).requires_grad_(False)
    model.weight.fill_(weight)
    return frozen_network(
        "scaling", Pretrained(name="a/b"), lambda: copy.deepcopy(model), lambda scale, x: scale(x), device
    )


def test_an_input_that_overflows_fp16_gets_its_fp32_result_however_late_it_comes(cuda):
    scale = scaling(cuda, 1000)
    assert [scale(torch.tensor([value], device=cuda)).item() for value in (1.0, 100.0)] == [1e3, 1e5]
    assert summaries() == ["scaling: fp16", "scaling: fp16 failed its check"]


def test_damaged_weights_are_refused(device):
    with pytest.raises(InputError, match="a/b gave NaN"):
        scaling(device, torch.nan)(torch.ones(1, device=device))


@pytest.mark.parametrize("fault", [RuntimeError, torch.cuda.DeferredCudaCallError])
def test_a_gpu_counts_once_a_kernel_has_run_on_it(cuda, monkeypatch, fault):
    assert gpu_problem() is None
    too_old = fault("CUDA error: no kernel image is available\nSearch for it.")
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: Doubling(works_for=0, error=too_old)(a))
    assert gpu_problem() == "CUDA error: no kernel image is available"
