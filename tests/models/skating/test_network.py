from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

from sidespin_models.skating.networks.mixer import SkatingMixer
from sidespin_models.skating.settings import MixerSize
from sidespin_models.skating.training import cell, scan
from sidespin_models.skating.training.scan import EagerScan, graphed_scans
from tests.models.skating import reference


def network_of(tokens, dtype=torch.float64, device="cpu"):
    torch.manual_seed(0)
    network = SkatingMixer(6, 5, tokens, 3, MixerSize(width=16, knots=4))
    # Fresh norms are the identity and fresh embeddings nearly zero, which would hide mistakes in them.
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network.to(device, dtype)


def outcomes(network, run_scan, lengths):
    """Scores and every gradient, from the network and from the reference."""
    like, tokens = network.head.weight, len(network.unit.video_position) - 1
    audio, runs = (torch.randn(sum(lengths), width).to(like).requires_grad_() for width in (5, 6))
    clips = torch.randint(len(runs), (sum(lengths), tokens)).to(like.device)
    pull = torch.randn(len(lengths), 3).to(like)

    def with_gradients(scores):
        return [scores, *torch.autograd.grad((scores * pull).sum(), [audio, runs, *network.parameters()])]

    ours = with_gradients(network(audio, runs, clips, lengths, run_scan).sum(1))
    routines = zip(audio.split(lengths), runs[clips].split(lengths), strict=True)
    return ours, with_gradients(torch.stack([reference.scores(network, *routine) for routine in routines]))


def clip_by_clip(unit, audio, runs, clips, lengths):
    """A scan through `MemoryUnit.forward`, one routine and one direction at a time."""
    all_cls, memories = [], []
    for sounds, pictures in zip(audio.split(lengths), runs[clips].split(lengths), strict=True):
        for backward in (False, True):
            memory, cls = unit.first_memory[None, None], {}
            for clip in sorted(range(len(sounds)), reverse=backward):
                memory, cls[clip] = unit(memory, sounds[None, None, clip], pictures[None, clip], backward)
            all_cls.append(torch.cat([cls[clip][0] for clip in sorted(cls)]))
            memories.append(memory[0])
    return tuple((torch.cat(each[0::2]) + torch.cat(each[1::2])) / 2 for each in (all_cls, memories))


def assert_near(ours, plain):
    """To the precision of bfloat16."""
    floor = 0.02 * torch.stack([theirs.norm() for theirs in plain]).median()
    for mine, theirs in zip(ours, plain, strict=True):
        assert (mine - theirs).norm() < 0.04 * theirs.norm() + floor


@settings(max_examples=15)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.sampled_from([1, 4, 15]))
def test_any_batch_equals_the_reference_on_each_routine_alone_in_outputs_and_gradients(lengths, tokens):
    network = network_of(tokens)
    torch.testing.assert_close(*outcomes(network, EagerScan(network.unit), lengths), rtol=1e-5, atol=1e-6)


def test_the_fast_scan_equals_the_unit_as_the_paper_draws_it():
    network, results = network_of(15), []
    for run_scan in (EagerScan(network.unit), partial(clip_by_clip, network.unit)):
        torch.manual_seed(1)
        results.append(outcomes(network, run_scan, [4, 1, 6])[0])
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6)


def test_the_unit_as_the_paper_draws_it_equals_the_reference():
    network = network_of(15)
    torch.testing.assert_close(
        *outcomes(network, partial(clip_by_clip, network.unit), [3, 5, 1]), rtol=1e-5, atol=1e-6
    )


def test_the_default_sizes_are_the_papers():
    unit = SkatingMixer(768, 768, 15, 7, MixerSize()).unit
    layers = [unit.audio_mixer, unit.video_mixer, *unit.multimodal_mixer, unit.memory_mixer]
    assert [layer.token_mlp.up.in_features for layer in layers] == [2, 16, 19, 19, 2]
    assert unit.cls.shape == (512,)


def test_mixed_batches_share_one_compiled_cell():
    compiler = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(cell.step, backend=compiler, dynamic=False, fullgraph=True)
    network = network_of(4, torch.float32)

    class Uncaptured(EagerScan):
        def prepare(self, lengths):
            packed = scan.PackedIndex.of(lengths, (max(lengths), 4))
            return packed, scan.Recurrence(self.unit, packed.sizes, compiled, torch.bfloat16)

    for lengths in ([3, 8, 1, 2], [5, 2, 2], [9, 1, 4]):
        assert_near(*outcomes(network, Uncaptured(network.unit), lengths))
    assert compiler.frame_count == 1


@pytest.mark.parametrize("way", ["CUDA graphs, compiled, bf16", "CUDA graphs, bf16"])
def test_cuda_graphs_equal_the_reference_across_buckets_and_weight_updates(cuda, way):
    network = network_of(15, torch.float32, cuda)
    graphed = graphed_scans(network.unit)[way]
    for lengths in ([3, 8, 1, 2], [9, 1, 4], [5, 2, 2], [2, 11, 3, 3]):
        assert_near(*outcomes(network, graphed, lengths))
        for parameter in network.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)
    assert list(graphed.graphs) == [(8, 4), (16, 4)]
    assert len({graph.pool for graph in graphed.graphs.values()}) == 1


def test_the_eager_scan_equals_the_reference_on_cuda(cuda):
    network = network_of(15, device=cuda)
    torch.testing.assert_close(*outcomes(network, EagerScan(network.unit), [3, 5, 1]), rtol=1e-5, atol=1e-6)
