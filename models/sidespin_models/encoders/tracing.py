"""Records the PyTorch operators that a frozen network calls, so that it can run without its library.

`torch.export` does the same, but takes seconds for each network, breaks other threads' modules meanwhile, and
needs PyTorch's compiler to load its result. A dispatch mode belongs to one thread, and sees a plain call.
"""

import json
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Self

import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

_INPUT, _OUTPUT, _STEPS = "input", "output", "steps"


class NotTraceable(RuntimeError):
    """The network does not call the same operators for every batch."""


class Trace:
    """A network from one batch to one tensor, for any batch size, as steps in JSON and their constants.

    A step is `[operator, arguments, keywords, result]`. In them, `{"tensor": name}` is a tensor, and
    `{"size": [a, b]}` is a times the batch size plus b.
    """

    def __init__(self, steps: list[Any], constants: dict[str, Tensor]) -> None:
        self._steps, self._constants = steps, constants
        self._operators = [attrgetter(step[0])(torch.ops) for step in steps]
        last_uses = {name: index for index, step in enumerate(steps) for name in _tensor_names(step)}
        self._spent: list[list[str]] = [[] for _ in steps]
        for name in last_uses.keys() - {_OUTPUT}:
            self._spent[last_uses[name]].append(name)

    @classmethod
    def record(cls, network: Callable[[Tensor], Tensor], example: Tensor) -> Self:
        """Batches of two and three show which sizes follow the batch. A batch of one tests the result."""
        rng = torch.Generator().manual_seed(0)
        one, two, three = (_noise_like(example, size, rng) for size in (1, 2, 3))
        expected = network(one)  # First, since some networks fill caches in their first call.
        first, second = _Recorder(network, two), _Recorder(network, three)
        trace = cls(_for_any_batch(first.steps, second.steps), first.constants)
        if not all(map(torch.equal, first.constants.values(), second.constants.values())):
            raise NotTraceable("Its constants depend on the batch.")
        if not torch.equal(trace(one), expected):
            raise NotTraceable("Its trace gives another output.")
        return trace

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> Tensor:
        """Raises NotTraceable if the network would have taken another branch for this batch."""
        tensors, size = self._constants | {_INPUT: batch}, len(batch)
        for operator, step, spent in zip(self._operators, self._steps, self._spent, strict=True):
            _, arguments, keywords, result = step
            options = {name: _decoded(value, tensors, size) for name, value in keywords}
            _keep(operator(*_decoded(arguments, tensors, size), **options), result, tensors, size)
            for name in spent:
                del tensors[name]
        return tensors[_OUTPUT]

    def to_bytes(self) -> bytes:
        """safetensors keeps no strides, on which speed depends, so constants are saved as they lie."""
        memory, views = {}, {}
        for name, tensor in self._constants.items():
            views[name] = tensor.shape, tensor.stride()
            span = 1 + sum((size - 1) * stride for size, stride in zip(*views[name], strict=True))
            memory[name] = tensor.detach().as_strided([span if tensor.numel() else 0], [1]).clone()
        text = bytearray(json.dumps([self._steps, views]).encode())
        return save(memory | {_STEPS: torch.frombuffer(text, dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        memory = load(content)
        steps, views = json.loads(memory[_STEPS].numpy().tobytes())
        # A copy is aligned in memory as the kernels like it.
        return cls(steps, {name: memory.pop(name).clone().as_strided(*view) for name, view in views.items()})


class _Recorder(TorchDispatchMode):
    """The steps and constants of one call."""

    def __init__(self, network: Callable[[Tensor], Tensor], batch: Tensor) -> None:
        super().__init__()
        self.steps: list[Any] = []
        self.constants: dict[str, Tensor] = {}
        self._names = WeakIdKeyDictionary({batch: _INPUT})
        self._made = 0
        # In inference mode, operators such as `linear` and `reshape` arrive whole, before they choose a way.
        with torch.inference_mode(), self:
            output = network(batch)
        self.steps.append(["aten.alias.default", [self._encoded(output)], [], {"tensor": _OUTPUT}])

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.lift_fresh.default:  # `torch.tensor(...)`, which may be changed in place.
            func = torch.ops.aten.clone.default
        if func.namespace != "aten":
            raise NotTraceable(f"It calls {func}.")
        keywords = [[name, self._encoded(value)] for name, value in (kwargs or {}).items()]
        arguments, result = self._encoded(args), func(*args, **(kwargs or {}))
        self.steps.append([str(func), arguments, keywords, self._encoded(result, is_result=True)])
        return result

    def _encoded(self, value: Any, is_result: bool = False) -> Any:
        match value:
            case Tensor():
                if is_result or value not in self._names:
                    self._made += 1
                    self._names[value] = name = str(self._made)
                    if not is_result:
                        self.constants[name] = value
                return {"tensor": self._names[value]}
            case list() | tuple():
                return [self._encoded(each, is_result) for each in value]
            case torch.dtype() | torch.layout() | torch.memory_format():
                return {"torch": str(value).removeprefix("torch.")}
            case torch.device():
                return str(value)
            case None | int() | float() | str():
                return value
        raise NotTraceable(f"It passes a {type(value).__name__}.")


def _noise_like(example: Tensor, size: int, rng: torch.Generator) -> Tensor:
    batch = torch.cat([example[:1]] * size)
    return batch.normal_(generator=rng) if batch.is_floating_point() else batch.random_(256, generator=rng)


def _for_any_batch(two: Any, three: Any) -> Any:
    """The steps for batches of two and of three, as one."""
    if two == three:
        return two
    if type(two) is type(three) is int:
        return {"size": [three - two, 3 * two - 2 * three]}
    if type(two) is type(three) is list and len(two) == len(three):
        return [*map(_for_any_batch, two, three)]
    raise NotTraceable("Its operators depend on the batch.")


def _decoded(value: Any, tensors: dict[str, Tensor], size: int) -> Any:
    if isinstance(value, list):
        return [_decoded(each, tensors, size) for each in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensors[value["tensor"]]
    return getattr(torch, value["torch"]) if "torch" in value else value["size"][0] * size + value["size"][1]


def _keep(found: Any, result: Any, tensors: dict[str, Tensor], size: int) -> None:
    """A result that is no tensor went to the library's Python code, which may have branched on it."""
    if isinstance(found, Tensor):
        tensors[result["tensor"]] = found
    elif isinstance(found, list | tuple) and len(found) == len(result):
        for pair in zip(found, result, strict=True):
            _keep(*pair, tensors, size)
    elif found != _decoded(result, tensors, size):
        raise NotTraceable("It branches on its input.")


def _tensor_names(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for each in value for name in _tensor_names(each)]
    return [value["tensor"]] if isinstance(value, dict) and "tensor" in value else []
