"""Fast paths, which serve only after they have given the plain path's result on this machine.

GPU decoding, half precision, compiled code and CUDA graphs all go through `FastPath`.
"""

import copy
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from sidespin_models.errors import InfrastructureError
from sidespin_models.gpu.checks import PathCheck, current_mode, record
from sidespin_models.gpu.device import first_line, is_out_of_memory

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-12))


class FastPath(Generic[Arguments, Result]):
    """Calls the first of `ways` that agrees with `plain` to within `tolerance`, or else `plain`.

    The first call runs both, and so does one in which the way in use raises. A way that then raises or
    differs is dropped, with a warning. Running out of memory is left to the caller, who can ask for less.
    Threads that share one must take turns.
    """

    def __init__(
        self,
        work: str,
        plain: Callable[Arguments, Result],
        ways: Mapping[str, Callable[Arguments, Result]],
        error: Callable[[Result, Result], float],
        tolerance: float,
    ) -> None:
        self._work, self._plain = work, plain
        self._ways = {} if current_mode() == "off" else dict(ways)
        self._error, self._tolerance = error, tolerance
        self._timed = current_mode() == "timed"
        self._trusted = False
        self._speedups: list[float] = []

    def check_again(self) -> None:
        """On the next call."""
        self._trusted = False

    def __call__(self, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not self._ways:
            return self._plain(*arguments, **options)
        if self._trusted:
            try:
                return next(iter(self._ways.values()))(*arguments, **options)
            except Exception as error:  # Compilers and PyNvVideoCodec raise errors of any class.
                if is_out_of_memory(error):
                    raise
                self._trusted = False
        return self._check(lambda path: path(*arguments, **options))

    def _check(self, call: Callable[[Callable[Arguments, Result]], Result]) -> Result:
        """What the plain path raises, or gives as NaN, is the input's fault, and is held against no way."""
        expected, plain_seconds = _with_seconds(call, self._plain)
        if math.isnan(self._error(expected, expected)):
            return expected
        expected = copy.deepcopy(expected)  # The paths may write to the same memory.
        for way, fast in list(self._ways.items()):
            try:
                found, seconds = _with_seconds(call, fast)
                difference = self._error(found, expected)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                self._drop(way, first_line(error))
                continue
            if difference <= self._tolerance:
                self._keep(way, difference, plain_seconds / seconds)
                return found
            self._drop(way, f"It is {difference:.2g} off the plain path, and {self._tolerance:g} is allowed.")
        try:
            return call(self._plain)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            # It has just worked. After an illegal memory access, CUDA refuses all further work of a process.
            raise InfrastructureError(
                f"{self._work}: a fast path has left the GPU unusable ({first_line(error)}). "
                "Set compute.fast to false, and run the same command again."
            ) from error

    def _keep(self, way: str, difference: float, speedup: float) -> None:
        self._trusted = not self._timed
        self._speedups.append(speedup)
        warm = self._speedups[1:] if self._timed else []
        median = statistics.median(warm) if warm else None
        record([PathCheck(self._work, way, error=difference, speedup=median)])

    def _drop(self, way: str, problem: str) -> None:
        del self._ways[way]
        self._speedups.clear()
        record([PathCheck(self._work, way, problem)])


def _with_seconds(call: Callable[[Callable], Result], path: Callable) -> tuple[Result, float]:
    start = time.perf_counter()
    result = call(path)
    if current_mode() == "timed" and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def with_compiled(
    parts: Sequence[nn.Module], function: Callable[Arguments, Result], dynamic: bool | None = None
) -> Callable[Arguments, Result]:
    """`function`, with these modules compiled while it runs. Modules of one class and size share code."""
    forwards = [torch.compile(part.forward, dynamic=dynamic) for part in parts]

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for part, forward in zip(parts, forwards, strict=True):
            part.forward = forward
        try:
            return function(*arguments, **options)
        finally:
            for part in parts:
                del part.forward

    return call
