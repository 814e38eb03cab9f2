import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from pydantic import ValidationError
from safetensors.numpy import save_file
from safetensors.torch import load_file
from torch._dynamo.testing import CompileCounter

from benchmarks.speed.strokes_weights import random_videomae
from sidespin.settings.load import merged
from sidespin_models.errors import InputError
from sidespin_models.gpu.fast_path import with_compiled
from sidespin_models.interface import TrainingData
from sidespin_models.skating import synthetic as skating
from sidespin_models.strokes import family
from sidespin_models.strokes.networks import members
from sidespin_models.strokes.networks.base import Backbone
from sidespin_models.strokes.networks.multi_task import Convolutions3d, MultiTask
from sidespin_models.strokes.networks.super_image import SuperImage
from sidespin_models.strokes.networks.three_classifiers import VideoClassifiers
from sidespin_models.strokes.sample import StrokeDetails, StrokeTargets
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe
from sidespin_models.strokes.taxonomy import Taxonomy, split
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import load_features
from tests.models.strokes.sample_strokes import CPU, accuracy, fit, predict, recording, sample_recipe
from tests.models.threads import at_once, repeated_during
from tests.models.training.workers import run_in_subgroup

PICTURE_MEMBERS = {"super_image", "three_classifiers", "appearance", "ensemble_03"}
ALL_MEMBERS = PICTURE_MEMBERS | {"multi_task", "keypoints", "arms", "ensemble_04"}
BRIEF = {name: {"training": {"epochs": 1}} for name in members.NETWORKS}


@pytest.fixture(scope="module")
def measured(stroke_examples, tmp_path_factory):
    """Trained on competitions 1 to 3, as the demo does."""
    folder = tmp_path_factory.mktemp("measured")
    fit(sample_recipe(), TrainingData(stroke_examples[6:36], stroke_examples[:6]), CPU, folder)
    return folder


@pytest.fixture(scope="module")
def model(measured):
    return family.load(measured / "fit", sample_recipe(), CPU)


@pytest.fixture(scope="module")
def unseen(stroke_examples):
    return stroke_examples[36:]


def without_keypoints(examples, folder):
    stripped = [replace(example, features=folder / example.features.name) for example in examples]
    for example, copy in zip(examples, stripped, strict=True):
        features = load_features(example.features)
        save_file(
            {name: features[name] for name in features.keys() - {"pose", "hands", "arms"}}, copy.features
        )
    return stripped


def relabelled(examples, rename):
    return [
        replace(example, targets=StrokeTargets(label=rename(example.targets.label))) for example in examples
    ]


def pooling_of(folder):
    return json.loads((folder / "fit" / "ensemble.json").read_text())["blend"]


def test_every_member_learns_the_sample_strokes(model, unseen):
    answers = predict(model, unseen)
    assert all(answer.members.keys() == ALL_MEMBERS and not answer.warnings for answer in answers)
    assert all(sum(answer.probabilities.values()) == pytest.approx(1) for answer in answers)
    assert all(
        json.loads(json.dumps(answer.model_dump(), allow_nan=False)) == answer.model_dump()
        for answer in answers
    )
    found = {member: accuracy(answers, unseen, member) for member in ALL_MEMBERS}
    assert min(found.values()) > 0.6, found  # Chance is 0.25.
    assert accuracy(answers, unseen) > 0.9


def test_an_answer_does_not_depend_on_its_batch(model, unseen, tmp_path):
    mixed = [*without_keypoints(unseen[:2], tmp_path), *unseen[2:10]]
    together = predict(model, mixed)
    for row in (0, 4, 9):
        [alone] = predict(model, [mixed[row]])
        for member, distribution in alone.members.items():
            assert distribution == pytest.approx(together[row].members[member], abs=1e-4)


def test_new_strokes_raise_no_refusal_and_other_footage_does(model, unseen, stroke_extractor, tmp_path):
    assert not any(c.refuses for example in unseen for c in model.concerns(load_features(example.features)))
    skating.render(tmp_path, 1)
    [routine] = stroke_extractor.extract([recording(tmp_path / "synthetic-01-1.mp4", pose=False)])
    [concern] = model.concerns(routine.features)
    assert concern.refuses and "unlike anything in training" in concern.message


def test_concurrent_predictions_equal_sequential_ones(model, unseen):
    requests = [unseen[start : start + 3] for start in range(0, 12, 3)]
    assert at_once(partial(predict, model), requests) == [predict(model, request) for request in requests]


def test_a_model_answers_while_another_is_being_loaded(model, measured, unseen):
    def load_others():
        for _ in range(3):
            family.load(measured / "fit", sample_recipe(), CPU)

    expected = predict(model, unseen[:1])
    assert all(
        answers == expected for answers in repeated_during(load_others, lambda: predict(model, unseen[:1]))
    )


def test_each_trained_trunk_has_its_own_trace_which_outlives_its_folder(model, measured, unseen, tmp_path):
    folder = shutil.copytree(measured / "fit" / "super_image", tmp_path / "member")
    weights = {name: tensor.numpy() for name, tensor in load_file(folder / "weights.safetensors").items()}
    halved = {name: array / 2 for name, array in weights.items() if name.startswith("trunk.0.")}
    save_file(weights | halved, tmp_path / "other")
    (tmp_path / "other").replace(folder / "weights.safetensors")
    plain, _, traced = (
        members.load_member("super_image", sample_recipe(), folder, final) for final in (False, True, True)
    )
    shutil.rmtree(folder)  # As a version from S3 is, once it has loaded.
    clips = [plain.inputs(load_features(example.features)) for example in unseen[:2]]
    expected, found, before = (
        members.predict_log_proba(each, clips, CPU) for each in (plain, traced, model.members["super_image"])
    )
    assert torch.equal(found, expected)
    assert not torch.equal(found, before)


def test_a_clip_without_keypoints_is_answered_by_the_picture_members(model, unseen, tmp_path):
    answers = predict(model, without_keypoints(unseen, tmp_path))
    assert all(answer.members.keys() == PICTURE_MEMBERS for answer in answers)
    assert all("no keypoints" in answer.warnings[0] for answer in answers)
    assert accuracy(answers, unseen) > 0.8


@pytest.mark.parametrize(("lacking", "expected"), [(36, PICTURE_MEMBERS), (18, ALL_MEMBERS)])
def test_training_goes_on_where_clips_lack_keypoints(stroke_examples, unseen, tmp_path, lacking, expected):
    clips = [*without_keypoints(stroke_examples[:lacking], tmp_path), *stroke_examples[lacking:36]]
    answers = predict(
        fit(sample_recipe(model=BRIEF), TrainingData(clips[6:], clips[:6]), CPU, tmp_path), unseen
    )
    assert answers[0].members.keys() == expected
    assert ("trained without keypoints" in " ".join(answers[0].warnings)) == (lacking == 36)
    assert accuracy(answers, unseen) > 0.8


def test_keypoints_for_some_classes_only_are_left_out(stroke_examples, tmp_path):
    serves = [example for example in stroke_examples if "Serve" in example.targets.label]
    others = without_keypoints([example for example in stroke_examples if example not in serves], tmp_path)
    assert "multi_task" not in family.members(sample_recipe(), TrainingData(serves + others, []))


@pytest.mark.parametrize("posed", ["Serve", "no class"])
def test_a_model_that_left_the_keypoints_out_is_not_swayed_by_a_pose_file(stroke_examples, tmp_path, posed):
    kept = [example for example in stroke_examples[:12] if posed in example.targets.label]
    clips = kept + without_keypoints([each for each in stroke_examples[:12] if each not in kept], tmp_path)
    recipe = sample_recipe(model=BRIEF | {"three_classifiers": None})
    model, new = fit(recipe, TrainingData(clips, []), CPU, tmp_path), stroke_examples[12:16]
    assert predict(model, new) == predict(model, without_keypoints(new, tmp_path))


def test_a_single_competition_counts_as_one_in_the_weights(stroke_examples, tmp_path):
    """The probes cut it into folds, which are no independent evidence."""
    clips = [replace(example, competition="only") for example in stroke_examples[:48]]
    fit(sample_recipe(model=dict.fromkeys(members.NETWORKS)), TrainingData(clips, []), CPU, tmp_path)
    # Ten independent clips earn a faultless member 0.35, and five folds of ten would earn it 0.57.
    assert max(member["weight"] for member in pooling_of(tmp_path)["voices"].values()) < 0.4


def test_a_refit_goes_on_from_the_measured_fit_and_keeps_its_pooling(
    stroke_examples, measured, unseen, tmp_path
):
    recipe = sample_recipe(model={"refit_share": 0.1})
    refit = fit(recipe, TrainingData(stroke_examples[:48], [], measured), CPU, tmp_path)
    assert pooling_of(tmp_path) == pooling_of(measured)
    assert accuracy(predict(refit, unseen), unseen, "multi_task") > 0.7


def test_a_refit_takes_classes_that_the_measured_fit_never_met(stroke_examples, measured, tmp_path):
    clips = stroke_examples[:36] + relabelled(stroke_examples[36:40], lambda label: "Negative")
    refit = fit(sample_recipe(model=BRIEF), TrainingData(clips, [], measured), CPU, tmp_path)
    [answer] = predict(refit, clips[-1:])
    assert all("Negative" in distribution for distribution in answer.members.values())


@pytest.mark.parametrize("rename", [lambda label: split(label).hand, lambda label: "Smash"])
def test_four_clips_of_hands_or_of_one_class_give_a_model(stroke_examples, tmp_path, rename):
    clips = relabelled(stroke_examples[1:5], rename)
    answers = predict(fit(sample_recipe(model=BRIEF), TrainingData(clips, []), CPU, tmp_path), clips)
    assert [answer.label for answer in answers] == [clip.targets.label for clip in clips]


@pytest.mark.parametrize("rule", ["ensemble_03", "ensemble_04"])
def test_the_papers_rule_is_a_setting(measured, unseen, rule):
    answers = predict(family.load(measured / "fit", sample_recipe(model={"rule": rule}), CPU), unseen[:8])
    assert all(answer.probabilities == answer.members[rule] for answer in answers)
    with pytest.raises(ValidationError, match="needs super_image"):
        sample_recipe(model={"rule": rule, "super_image": None})


def test_the_papers_designs_still_train(stroke_examples, unseen, tmp_path):
    paper = {"design": "paper", "training": {"epochs": 1}}
    recipe = sample_recipe(model={"super_image": paper, "multi_task": paper, "three_classifiers": None})
    model = fit(recipe, TrainingData(stroke_examples[:12], stroke_examples[12:16]), CPU, tmp_path)
    assert (type(model.members["super_image"]), type(model.members["multi_task"])) == (SuperImage, MultiTask)
    assert "ensemble_04" in predict(model, unseen[:1])[0].members


def test_the_manuals_settings_for_the_papers_designs_are_those_of_the_first_release():
    manual = (Path(__file__).parents[3] / "docs/strokes.md").read_text(encoding="utf-8")
    changes = yaml.safe_load(manual.split("```yaml")[1].split("```")[0])["strokes"]
    model = StrokesRecipe.model_validate(merged(PROFILES["cpu"], changes)).model
    first, second = model.super_image, model.multi_task
    assert (first.design, first.stages, first.frozen_stages, first.grid, first.tile) == ("paper", 3, 1, 3, 48)
    assert (first.operations, first.magnitude, first.training.epochs, first.training.rate) == (2, 9, 12, 3e-4)
    assert (second.design, second.size, second.heads, second.training.rate) == ("paper", 32, (128,), 2e-3)


def test_run_02_names_a_stroke_from_the_pose_alone(model, unseen):
    clips = [load_features(example.features) for example in unseen]
    blind = [clip | {name: 0 * clip[name] for name in ("body", "hands")} for clip in clips]
    answers = model.predict((clip, StrokeDetails()) for clip in blind)
    assert accuracy(answers, unseen, "multi_task") > 0.8


def test_three_videomaes_learn_and_load_without_their_backbone(stroke_examples, tmp_path, real_device):
    backbone = random_videomae(tmp_path / "videomae", small=True)
    settings = {"backbone": backbone, "training": {"epochs": 40, "rate": 1e-3}}
    recipe = sample_recipe(model=BRIEF | {"three_classifiers": settings})
    clips = stroke_examples[:24]
    fit(recipe, TrainingData(clips, []), real_device, tmp_path)
    (tmp_path / "videomae").rename(tmp_path / "gone")
    answers = predict(family.load(tmp_path / "fit", recipe, CPU), clips)
    assert accuracy(answers, clips, "three_classifiers") > 0.45


def test_all_layers_of_the_three_videomaes_share_their_compiled_code(tmp_path, monkeypatch):
    """PyTorch stops compiling a function after its eighth version."""
    random_videomae(tmp_path, small=True)
    network, compiler = VideoClassifiers(Taxonomy(), Backbone(tmp_path, with_weights=True)), CompileCounter()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=compiler))
    forward = with_compiled(network.compiled_parts(), network.train())
    for batch in (8, 7, 3):
        forward({"body": torch.zeros(batch, network.frames, network.size, network.size, 3)}, None)
    assert len(network.compiled_parts()) > 3
    assert compiler.frame_count == 2, "one for the first batch size, and one for any other"


def test_a_fit_holds_only_safetensors_and_json_and_refuses_what_it_cannot_read(model, measured, tmp_path):
    assert {path.suffix for path in (measured / "fit").rglob("*.*")} == {".json", ".safetensors"}
    with pytest.raises(InputError, match="not those of a stroke"):
        model.predict([({}, StrokeDetails())])
    (tmp_path / "ensemble.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer sidespin"):
        family.load(tmp_path, sample_recipe(), CPU)


def test_no_two_sample_strokes_are_duplicates(stroke_examples):
    paths = [example.features for example in stroke_examples]
    assert family.near_duplicates(paths, paths) == [(index, index) for index in range(len(paths))]


@pytest.mark.parametrize(("frames", "size"), [(16, 8), (16, 32), (30, 24)])
def test_the_3d_cnns_gradients_in_bf16_are_those_in_fp32(frames, size):
    torch.manual_seed(0)
    settings = sample_recipe(model={"multi_task": {"frames": frames}}).model.multi_task
    network, clips = Convolutions3d(settings, size, 2 * size), 255 * torch.rand(8, frames, size, 2 * size, 3)
    exact = torch.autograd.grad(network(clips).sum(), list(network.parameters()))
    with torch.autocast("cpu", torch.bfloat16):
        total = network(clips).sum()
    for fast, plain in zip(torch.autograd.grad(total, list(network.parameters())), exact, strict=True):
        assert (fast - plain).norm() < 0.3 * plain.norm()


def validation_answers(clips, folder, context):
    answers = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sidespin_models.strokes.training.train.fast_dtype", lambda device: torch.float32)
        for name in members.NETWORKS:
            family.train(
                name, sample_recipe(model=BRIEF), TrainingData(clips[:12], clips[12:]), context, folder
            )
            if context.is_rank_zero:
                answers[name] = load_file(folder / name / "held_out.safetensors")["answers"][12:]
    return answers


def test_two_workers_train_as_one_does(stroke_examples, tmp_path):
    clips = stroke_examples[:16]
    alone = validation_answers(clips, tmp_path / "one", TrainContext(CPU))
    together, _ = run_in_subgroup(partial(validation_answers, clips, tmp_path / "two"), tmp_path)
    torch.testing.assert_close(together, alone, atol=0.01, rtol=0)


def test_the_family_imports_no_torch():
    code = "import sys, sidespin_models.strokes.family; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
