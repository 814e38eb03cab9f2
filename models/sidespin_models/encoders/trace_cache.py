"""Keeps frozen networks' traces in the user's cache, so that later processes need not import their libraries.

Importing timm and transformers takes longer than scoring a short video. A file's name says what was traced,
and ends in the checksum of its content. Any process may delete any file at any time.
"""

import hashlib
import logging
import os
import threading
import uuid
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import platformdirs
import torch
from torch import Tensor

from sidespin_models.encoders.tracing import Trace
from sidespin_models.gpu.checks import current_mode
from sidespin_models.recipe import Pretrained

log = logging.getLogger(__name__)

Encoder: TypeAlias = Callable[[Tensor], Tensor]

_LIMIT_BYTES = 2e9
_LARGEST_WEIGHTS_BYTES = _LIMIT_BYTES / 4
"""Larger networks would push each other's traces out, and reading or writing one holds its weights thrice."""
_MOST_SHAPES = 4
"""Each trace holds the weights again, and a DETR takes pictures of any proportions."""
_SOFTWARE = (
    *map(version, ("torch", "timm", "transformers")),
    *(zlib.crc32(path.read_bytes()) for path in sorted(Path(__file__).parents[1].rglob("*.py"))),
)
"""What else decides which operators are called. It is read at import, as a server may outlive an upgrade."""


def traced(load: Callable[[], Encoder], device: torch.device, *key: object) -> Encoder:
    """What `load()` gives, bit for bit. On the CPU, `load` is called only where there is no trace yet.

    The `key` must tell this network from all others: its weights, and every setting.
    """
    if device.type != "cpu" or current_mode() == "off":
        return load()
    return _Traced(load, _digest(_SOFTWARE, *key))


def traced_pretrained(
    load: Callable[[], Encoder], weights: Pretrained, folder: Path, device: torch.device, *settings: object
) -> Encoder:
    """`traced`, for these weights, whose `weights_folder` is `folder`.

    A server may call `load` days later, so that must ask for the folder again, which refuses a changed one.
    """
    files = {path: path.stat() for path in sorted(folder.iterdir()) if path.is_file()}
    if sum(file.st_size for file in files.values()) > _LARGEST_WEIGHTS_BYTES:
        return load()
    # A revision alone is no key: files in the hub's cache get damaged, replaced, or fetched one by one.
    stamps = [(str(path), file.st_size, file.st_mtime_ns) for path, file in files.items()]
    return traced(load, device, weights.revision, stamps, *settings)


def traces_folder() -> Path:
    """Raises RuntimeError for a user without a home, as in some containers."""
    return platformdirs.user_cache_path("sidespin") / "traces"


class _Traced:
    """One trace for each of the first few shapes of input. Threads may share it."""

    def __init__(self, load: Callable[[], Encoder], name: str) -> None:
        self._network, self._name = cache(load), name
        self._encoders: dict[str, Encoder] = {}
        self._loading = threading.Lock()
        if not _files(name):
            self._network()  # So that bad weights are refused now, and not at the first input.

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> Tensor:
        name = f"{self._name}-{_digest(batch.shape[1:], batch.dtype)}"
        with self._loading:
            if name not in self._encoders and len(self._encoders) < _MOST_SHAPES:
                self._encoders[name] = _read(name) or _record(name, self._network(), batch)
            encode = self._encoders.get(name) or self._network()
        try:
            return encode(batch)
        except RuntimeError:  # Another branch, or other strides than the recorded views allow.
            return self._network()(batch)


def _read(name: str) -> Trace | None:
    for path in _files(name):
        with suppress(OSError):
            content = path.read_bytes()
            if path.name == _file_name(name, content):
                with suppress(OSError):
                    os.utime(path)  # The time of last use.
                return Trace.from_bytes(content)
            path.unlink()
    return None


def _record(name: str, network: Encoder, example: Tensor) -> Encoder:
    """The network itself if it cannot be traced, or if there is nowhere to keep its trace."""
    try:
        with ExitStack() as cleanup:
            scratch = traces_folder() / f"unfinished-{uuid.uuid4().hex}"
            scratch.parent.mkdir(parents=True, exist_ok=True)
            scratch.touch()
            cleanup.callback(scratch.unlink, missing_ok=True)
            trace = Trace.record(network, example)
            scratch.write_bytes(content := trace.to_bytes())
            scratch.replace(scratch.with_name(_file_name(name, content)))
    except (RuntimeError, OSError) as error:
        log.debug("A network is not traced: %s", error)
        return network
    _trim()
    return trace


def _trim() -> None:
    """The least recently used files go. The newest stays, however large it is."""
    with suppress(OSError):
        newest_first = sorted(_files(""), key=lambda path: -path.stat().st_mtime_ns)
        totals = [*accumulate(path.stat().st_size for path in newest_first)]
        for path, total in zip(newest_first[1:], totals[1:], strict=True):
            if total > _LIMIT_BYTES:
                path.unlink()


def _files(name: str) -> list[Path]:
    try:
        return [path for path in traces_folder().iterdir() if path.name.startswith(name)]
    except (RuntimeError, OSError):
        return []


def _file_name(name: str, content: bytes) -> str:
    return f"{name}-{zlib.crc32(content):08x}.safetensors"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
