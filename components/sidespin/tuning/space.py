"""Reads a search space, and draws the trials from it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import ValidationError, model_validator

from sidespin.hashing import digest
from sidespin.settings.load import described, explained, merged, no_such_setting
from sidespin_models.errors import InputError
from sidespin_models.interface import Json
from sidespin_models.recipe import Pretrained, Recipe, Section, sections_in

_FORMS = "a list such as [16, 32], a range such as {low: 0.001, high: 0.1, log: true}, or {times: 4}"
_UNTUNABLE = {
    "features": "Every trial would extract all videos again. Compare extractions with `sidespin run --set`.",
    "seed": "That would only choose the luckiest.",
}
_DRAWS = 2**12
_DIGITS = 3
_SWITCHED_OFF = object()


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        return self

    def at(self, share: float, whole: bool) -> float:
        """The value that lies this share of the way along, rounded as a person would write it."""
        low, high = (math.ceil(self.low), math.floor(self.high) + 1) if whole else (self.low, self.high)
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        if whole:
            return min(math.floor(value), math.floor(self.high))
        return min(max(float(f"{value:.{_DIGITS}g}"), low), high)


@dataclass(frozen=True)
class Dimension:
    """One setting, and the values that it may take."""

    key: str
    values: Sequence[Any] | Range
    whole: bool = False

    def at(self, share: float) -> Any:
        if isinstance(self.values, Range):
            return self.values.at(share, self.whole)
        return self.values[min(int(share * len(self.values)), len(self.values) - 1)]


@dataclass(frozen=True)
class Trial:
    number: int
    """0 is today's settings."""
    settings: Json
    """The searched ones, by dotted key."""
    recipe: Recipe


def draw_trials(sport: str, today: Recipe, space: Mapping[str, Any] | None, count: int) -> list[Trial]:
    """Today's settings, then points that cover the space evenly. A higher `count` only adds to them.

    There are fewer if the space holds no more. Points that a rule between two settings refuses are skipped.
    """
    from scipy.stats import qmc

    dimensions = read_space(sport, today, space)
    keys, recipes = [dimension.key for dimension in dimensions], {digest(today): today}
    for point in qmc.Sobol(len(dimensions), rng=0).random(_DRAWS).tolist():
        if len(recipes) == count:
            break
        with suppress(ValidationError):
            recipe = _changed(today, {one.key: one.at(x) for one, x in zip(dimensions, point, strict=True)})
            recipes.setdefault(digest(recipe), recipe)
    if len(recipes) == 1:
        raise InputError("The search space holds no valid settings but today's. Give it other values.")
    return [
        Trial(number, {key: _value(recipe, key) for key in keys}, recipe)
        for number, recipe in enumerate(recipes.values())
    ]


def read_space(sport: str, today: Recipe, space: Mapping[str, Any] | None) -> list[Dimension]:
    """None is the sport's own space, less the settings that today's leave without a use."""
    if space is None:
        space = {key: values for key, values in today.SEARCH_SPACE.items() if _applies(today, key, values)}
        dimensions = [_dimension(sport, today, key, values) for key, values in space.items()]
    else:
        dimensions = [_dimension(sport, today, key.removeprefix(f"{sport}."), x) for key, x in _flat(space)]
        for dimension in dimensions:
            _check_values(today, dimension, dimensions)
    if not dimensions:
        raise InputError(f"There is nothing to search. Give {sport}.tuning.space, or --search KEY=VALUES.")
    return sorted(dimensions, key=lambda dimension: dimension.key)


def nested(settings: Mapping[str, Any]) -> Json:
    """Dotted keys as sidespin.yaml nests them."""
    result: Json = {}
    for key, value in settings.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        result = merged(result, value)
    return result


def _flat(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Keys may be dotted, or nested like the settings that they name."""
    for key, values in space.items():
        if isinstance(values, dict) and values and all(isinstance(x, dict | list) for x in values.values()):
            yield from _flat(values, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", values


def _applies(today: Recipe, key: str, values: Any) -> bool:
    value = _value(today, key)
    return today.uses(key) and value is not _SWITCHED_OFF and bool(value or "times" not in values)


def _dimension(sport: str, today: Recipe, key: str, values: Any) -> Dimension:
    def refusal(reason: str) -> InputError:
        return InputError(f"{key} cannot be searched. {reason}")

    fields, section = dict(described(type(today))), key.partition(".")[0]
    if section in _UNTUNABLE or (key not in fields and _is_setting(sport, key)):
        raise refusal(_UNTUNABLE.get(section, "Tuning changes only the settings under `model`."))
    if key not in fields:
        raise InputError(f"The search space: {no_such_setting(key, list(fields))}")
    if (value := _value(today, key)) is _SWITCHED_OFF:
        raise refusal("A section above it is null. Switch that on in sidespin.yaml.")
    if isinstance(values, list) and values:
        return Dimension(key, values)
    if not isinstance(values, dict) or values.keys() - {"log"} not in ({"low", "high"}, {"times"}):
        raise refusal(f"Its values must be {_FORMS}.")

    kinds = set(_kinds(fields[key].annotation))
    if not kinds & {int, float}:
        raise refusal("It takes no range. Give a list of its values.")
    if "times" in values:
        factor = values["times"]
        if not isinstance(factor, int | float) or factor <= 1 or not value:
            raise refusal(f"`times` needs a factor above 1, and a value above 0 today, where it is {value}.")
        values = {"low": value / factor, "high": value * factor, "log": values.get("log", True)}
    try:
        span = Range(**values)
    except ValidationError as error:
        raise refusal(f"{error.errors()[0]['msg'].removeprefix('Value error, ')}, in {values}.") from None
    if float not in kinds and math.ceil(span.low) > span.high:
        raise refusal(f"There is no whole number in {values}.")
    return Dimension(key, span, whole=float not in kinds)


def _kinds(annotation: Any) -> Iterator[type]:
    """The types in an annotation, at any depth, as in `Annotated[float, ...] | None`."""
    if isinstance(annotation, type):
        yield annotation
    elif get_origin(annotation) in (Annotated, Union, UnionType):
        for part in get_args(annotation):
            yield from _kinds(part)


def _is_setting(sport: str, key: str) -> bool:
    return not {key, f"{sport}.{key}"}.isdisjoint(name for name, _ in described())


def _check_values(today: Recipe, dimension: Dimension, space: Sequence[Dimension]) -> None:
    key, values = dimension.key, dimension.values
    if any(other is not dimension and f"{other.key}.".startswith(f"{key}.") for other in space):
        raise InputError(f"The search space names {key} twice, or also a setting inside it. Keep one.")
    for value in (dimension.at(0), dimension.at(1)) if isinstance(values, Range) else values:
        try:
            recipe = _changed(today, {key: value})
        except ValidationError as error:
            # A fault above the setting is a rule between several, which other trials may meet.
            if faults := [one for one in error.errors() if len(one["loc"]) > key.count(".")]:
                raise InputError(f"The search space holds {value}, and {explained(faults[0])}") from None
        else:
            if not set(sections_in(recipe, Pretrained)) <= set(sections_in(today, Pretrained)):
                raise InputError(f"{key} cannot be searched. Compare pretrained weights with `run --set`.")


def _changed(today: Recipe, settings: Mapping[str, Any]) -> Recipe:
    return type(today).model_validate(merged(today.model_dump(), nested(settings)))


def _value(recipe: Recipe, key: str) -> Any:
    value: Any = recipe.model_dump(mode="json")
    for name in key.split("."):
        if value is None:
            return _SWITCHED_OFF
        value = value[name]
    return value
