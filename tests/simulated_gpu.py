"""A CUDA device simulated on the CPU, so that the GPU's code runs in tests on any machine.

A tensor is on the device if its storage carries a flag. The simulation refuses what CUDA refuses: mixing
the two kinds of tensor, `numpy()` on the device's, and waiting for the device while a graph is captured.
A graph replays the operators that it recorded, without the Python that called them. Video is decoded behind
PyNvVideoCodec's interface. It has no streams, compiles nothing, and says nothing about speed or memory.
"""

import contextlib
import ctypes
import sys
import threading
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
import torch._dynamo  # It wraps some of what is replaced below, and must keep the originals.
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = torch.device("cuda", 0)

_PROPERTIES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
_TAKE_BOTH_KINDS = {
    "expand_as",
    "view_as",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "backward",
    "grad",
}
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@contextlib.contextmanager
def simulated_gpu(capability=(9, 0)):
    with pytest.MonkeyPatch.context() as patch:
        for name, replacement in _cuda_module(capability).items():
            patch.setattr(torch.cuda, name, replacement)
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch, "compile", lambda function, **options: function)
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
        patch.setattr(torch, "from_dlpack", lambda surface: _flagged(torch.from_numpy(surface.nv12)))
        patch.setitem(sys.modules, "PyNvVideoCodec", _NVDEC)
        _wrap(patch, torch.optim.AdamW, "step", torch._C.DisableTorchFunction)  # It picks kernels by device.
        _wrap(patch, threading.Thread, "run", _Placement)
        start_autocast = torch.autocast.__init__
        patch.setattr(
            torch.autocast,
            "__init__",
            lambda self, device_type, *rest, **options: start_autocast(self, "cpu", *rest, **options),
        )
        with _Placement():
            yield DEVICE


def _wrap(patch, owner, name, context):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        with context():
            return original(*arguments, **options)

    patch.setattr(owner, name, wrapped)


def _cuda_module(capability):
    def nothing(*arguments):
        return contextlib.nullcontext()

    return dict.fromkeys(["synchronize", "stream", "default_stream", "set_device"], nothing) | {
        "get_device_capability": lambda device=None: capability,
        "current_device": lambda: DEVICE.index,
        "get_device_name": lambda device=None: "simulated GPU",
        "default_generators": (_Generator(DEVICE),),
        "Stream": _Stream,
        "CUDAGraph": Graph,
        "graph": _capture,
    }


def _tensors(tree):
    if isinstance(tree, torch.Tensor):
        return [tree]
    return (
        [tensor for branch in tree for tensor in _tensors(branch)] if isinstance(tree, tuple | list) else []
    )


def _on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def _flagged(tree):
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(tree):
            tensor.untyped_storage().on_device = True
    return tree


def _names_device(device):
    return torch.device(device).type == "cuda"


class _Stream:
    cuda_stream = 1

    def __init__(self, device=DEVICE):
        self.device = device

    def synchronize(self):
        pass


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_device = _names_device(device)


class _Placement(TorchFunctionMode):
    """Decides where each result lies, and refuses arguments that lie in the wrong place."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "_parse_to":
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, *arguments, **options)
        options.pop("pin_memory", None)
        on_device = _result_is_on_device(name, arguments, options)
        if on_device:
            if name == "__get__" and (asked := getattr(function.__self__, "__name__", "")) in _PROPERTIES:
                return _PROPERTIES[asked]
            if name == "get_device":
                return DEVICE.index
            if name in ("numpy", "__array__"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            if options.get("device") is not None:
                options["device"] = "cpu"
        generator = options.get("generator")
        if generator is not None and getattr(generator, "on_device", False) != on_device:
            raise RuntimeError(f"{name} was given a generator of another device")
        result = function(*arguments, **options)
        return _flagged(result) if on_device else result


def _result_is_on_device(name, arguments, options):
    if options.get("device") is not None:
        return _names_device(options["device"])
    tensors = _tensors([*arguments, *options.values()])
    places = {_on_device(tensor) for tensor in tensors if tensor.dim() or _on_device(tensor)}
    if name == "copy_" or (name == "__setitem__" and not _tensors(arguments[1])):  # These may cross.
        return _on_device(arguments[0])
    if name in ("__getitem__", "__setitem__") and _on_device(arguments[0]):  # Indices may lie anywhere.
        places = {True} | {_on_device(value) for value in _tensors(arguments[2:]) if value.dim()}
    if len(places) > 1 and name not in _TAKE_BOTH_KINDS:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
    return True in places


def _moved(name, tensor, *arguments, copy=False, memory_format=torch.preserve_format, **options):
    if name in ("cpu", "cuda"):
        to_device, dtype = name == "cuda", None
    elif arguments and isinstance(arguments[0], torch.Tensor):
        to_device, dtype = _on_device(arguments[0]), arguments[0].dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        if device is not None and device.type == "meta":
            return tensor.to(device, dtype)
        to_device = _on_device(tensor) if device is None else _names_device(device)
    crosses = to_device != _on_device(tensor)
    if crosses and Graph.capturing:
        raise RuntimeError("A copy between the host and the device is not permitted when capturing")
    result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=memory_format)
    return _flagged(result) if to_device else result


class Graph(TorchDispatchMode):
    capturing = False

    def __init__(self):
        super().__init__()
        self.calls = []
        self.stream = self.memory = None

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if _WAITS & set(operator.tags):
            raise RuntimeError(f"{operator} is not permitted when capturing")
        result = operator(*arguments, **(options or {}))
        if not operator.is_view:
            self.calls.append((operator, arguments, options or {}, _tensors(result)))
        return result

    def pool(self):
        return self.memory

    @torch.no_grad()
    def replay(self):
        with torch._C.DisableTorchFunction():
            for operator, arguments, options, buffers in self.calls:
                for buffer, value in zip(buffers, _tensors(operator(*arguments, **options)), strict=True):
                    if buffer.data_ptr() != value.data_ptr():
                        buffer.data.copy_(value)


@contextlib.contextmanager
def _capture(graph, pool=None, stream=None, capture_error_mode="global"):
    graph.memory, graph.stream = pool or object(), stream
    Graph.capturing = True
    try:
        with graph:
            yield
    finally:
        Graph.capturing = False


class _Surface:
    def __init__(self, frame, buffers, index):
        self.timestamp = frame.pts
        planes = frame.to_ndarray()
        self.nv12 = buffers.setdefault((index, planes.shape), np.empty_like(planes))
        self.nv12[: frame.height] = planes[: frame.height]
        self.nv12[frame.height :] = planes[frame.height :].reshape(2, -1).T.reshape(-1, frame.width)


class _Decoder:
    """Takes bare packets by address, and like NVDEC writes over the surfaces that it gave last time."""

    def __init__(self, codec, **options):
        self.context = av.CodecContext.create(codec, "r")
        self.buffers = {}

    def Decode(self, data):
        packet = None
        if data.bsl:
            packet = av.Packet(ctypes.string_at(data.bsl_data, data.bsl))
            packet.pts = data.pts
        return [_Surface(frame, self.buffers, n) for n, frame in enumerate(self.context.decode(packet))]


_NVDEC = SimpleNamespace(
    CreateDecoder=_Decoder,
    PacketData=lambda: SimpleNamespace(bsl=0),
    cudaVideoCodec=SimpleNamespace(H264="h264", HEVC="hevc"),
)
