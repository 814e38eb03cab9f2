"""Frozen networks that turn a few seconds of 16 kHz sound into one vector, spectrogram included."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sidespin_models.encoders.loading import load_transformer, model_type, preprocessing
from sidespin_models.encoders.trace_cache import traced_pretrained
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.media.audio import SAMPLE_RATE
from sidespin_models.recipe import Pretrained

# Both networks take 25 ms windows, 10 ms apart.
_WINDOW, _HOP = 400, 160


def sound_encoder(
    weights: Pretrained, seconds: float, device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """A function from float32 [clips, seconds * 16000], on any device, to float32 [clips, width]."""
    folder = weights_folder(weights)
    kind = model_type(folder)
    if kind == "audio-spectrogram-transformer":
        return Ast(folder, device, dtype)
    if kind == "whisper":
        load = partial(Whisper, weights, seconds, device, dtype)
        return traced_pretrained(load, weights, folder, device, "sound", seconds, dtype)
    raise InputError(
        f"{weights.name} is a {kind} model, which cannot encode sound here. Name an AST or a Whisper model."
    )


class Ast:
    """The pooled output of an Audio Spectrogram Transformer (Gong et al., 2021)."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._network = load_transformer(folder).to(device, dtype)
        self._dtype = dtype
        published = preprocessing(folder)
        self._mean, self._std = published.get("mean", -4.2677393), published.get("std", 4.5689974)
        if not published.get("do_normalize", True):
            self._mean, self._std = 0.0, 0.5
        self._window = torch.hann_window(_WINDOW, periodic=False, device=device)
        self._filters = _mel_filters(
            257, self._network.config.num_mel_bins, 20, mel_scale="kaldi", triangularize_in_mel_space=True
        ).to(device)

    def spectrogram(self, sound: Tensor) -> Tensor:
        """Kaldi's filterbank, padded and then normalised: [clips, max_length, bins]."""
        frames = sound.to(self._window.device).unfold(1, _WINDOW, _HOP)
        frames = frames - frames.mean(-1, keepdim=True)
        emphasised = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], dim=-1)
        power = torch.fft.rfft(emphasised * self._window, n=512).abs().square()
        energies = (power @ self._filters).clamp_min(torch.finfo(torch.float32).eps).log()
        padded = pad(energies, (0, 0, 0, self._network.config.max_length - energies.shape[1]))
        return (padded - self._mean) / (2 * self._std)

    @torch.no_grad()
    def __call__(self, sound: Tensor) -> Tensor:
        return self._network(self.spectrogram(sound).to(self._dtype)).pooler_output.float()


class Whisper:
    """The mean output of Whisper's encoder (Radford et al., 2022), without padding the clip to 30 s."""

    def __init__(self, weights: Pretrained, seconds: float, device: torch.device, dtype: torch.dtype) -> None:
        network = load_transformer(weights_folder(weights)).encoder
        positions = round(seconds * SAMPLE_RATE) // (2 * _HOP)
        network.config.max_source_positions = positions
        network.embed_positions = nn.Embedding.from_pretrained(network.embed_positions.weight[:positions])
        self._network = network.to(device, dtype)
        self._dtype = dtype
        self._window = torch.hann_window(_WINDOW, device=device)
        self._filters = _mel_filters(
            _WINDOW // 2 + 1, network.config.num_mel_bins, 0, mel_scale="slaney", norm="slaney"
        ).to(device)

    def spectrogram(self, sound: Tensor) -> Tensor:
        """[clips, bins, frames], down to 80 dB below each clip's peak."""
        spectrum = torch.stft(
            sound.to(self._window.device), _WINDOW, _HOP, window=self._window, return_complex=True
        )
        energies = (self._filters.T @ spectrum[..., :-1].abs().square()).clamp_min(1e-10).log10()
        return (energies.maximum(energies.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    @torch.no_grad()
    def __call__(self, sound: Tensor) -> Tensor:
        return self._network(self.spectrogram(sound).to(self._dtype)).last_hidden_state.float().mean(1)


def _mel_filters(frequencies: int, bins: int, lowest: float, **style: object) -> Tensor:
    """[frequencies, bins]"""
    from transformers.audio_utils import mel_filter_bank

    with warnings.catch_warnings():
        # One of Kaldi's 128 filters is empty, and AST was trained that way.
        warnings.filterwarnings("ignore", "At least one mel filter")
        filters = mel_filter_bank(frequencies, bins, lowest, SAMPLE_RATE / 2, SAMPLE_RATE, **style)
    return torch.from_numpy(filters).float()
