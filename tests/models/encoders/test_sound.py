import numpy as np
import pytest
import torch
import transformers

from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.sound import Whisper, sound_encoder
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from tests.models.encoders import small
from tests.models.encoders.small import CPU, error

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


@pytest.fixture(scope="module")
def clips():
    """Loud music with an offset, and quiet hiss that stops halfway."""
    hiss = np.random.default_rng(0).normal(0, 0.01, (2, 80_000))
    hiss[0] += 0.1 + 0.5 * np.sin(np.arange(80_000) ** 1.2 / 50)
    hiss[1, 40_000:] = 0
    return torch.from_numpy(hiss).float()


@pytest.mark.parametrize("published", [{}, {"mean": -6.0, "std": 3.0}, {"do_normalize": False}])
def test_ast_equals_transformers_own(tmp_path, clips, published, device):
    weights, device = small.ast(tmp_path), device
    processor = transformers.ASTFeatureExtractor(**published)
    if published:
        processor.save_pretrained(tmp_path)
    inputs = processor(list(clips.numpy()), sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.ASTModel.from_pretrained(tmp_path)(**inputs).pooler_output
    encode = sound_encoder(weights, 5, device, torch.float32)
    assert error(encode.spectrogram(clips), inputs.input_values) < 1e-4
    assert error(encode(clips), expected) < (1e-4 if device == CPU else 5e-3)
    assert error(sound_encoder(weights, 5, device, fast_dtype(device))(clips), expected) < 0.03


def test_whisper_equals_transformers_own_with_five_seconds_of_context(clips, device):
    weights, device = Pretrained(name="openai/whisper-tiny"), device
    folder = weights_folder(weights)
    processor = transformers.WhisperFeatureExtractor(chunk_length=5)
    inputs = processor(list(clips.numpy()), sampling_rate=16_000, return_tensors="pt").input_features
    whole = transformers.WhisperModel.from_pretrained(folder).encoder.state_dict()
    config = transformers.WhisperConfig.from_pretrained(folder, max_source_positions=250)
    stock = transformers.models.whisper.modeling_whisper.WhisperEncoder(config).eval()
    stock.load_state_dict(whole | {"embed_positions.weight": whole["embed_positions.weight"][:250]})
    with torch.no_grad():
        expected = stock(inputs).last_hidden_state.mean(1)
    encode = sound_encoder(weights, 5, device, torch.float32)
    assert error(Whisper(weights, 5, device, torch.float32).spectrogram(clips), inputs) < 1e-4
    assert error(encode(clips), expected) < (1e-4 if device == CPU else 5e-3)
    assert error(sound_encoder(weights, 5, device, fast_dtype(device))(clips), expected) < 0.05


def test_a_picture_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot encode sound"):
        sound_encoder(small.timesformer(tmp_path), 5, CPU, torch.float32)
