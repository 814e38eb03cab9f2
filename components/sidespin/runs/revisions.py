"""Pins the revisions of pretrained weights, so that a change upstream never changes a model unasked."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

from pydantic import BaseModel

from sidespin.hashing import digest
from sidespin.storage.base import Store
from sidespin.storage.records import Record
from sidespin_models.encoders.weights import current_revision, is_folder
from sidespin_models.recipe import Pretrained

SectionT = TypeVar("SectionT", bound=BaseModel)


class FirstSeen(Record):
    """The commit that a name stood for when this store first used it."""

    FOLDER: ClassVar[str] = "encoders"

    name: str
    revision: str


def with_revisions(store: Store, section: SectionT) -> SectionT:
    if isinstance(section, Pretrained):
        return section.model_copy(update={"revision": _revision(store, section)})
    nested = {name: with_revisions(store, value) for name, value in section if isinstance(value, BaseModel)}
    return section.model_copy(update=nested)


def named_weights(section: BaseModel) -> Iterator[Pretrained]:
    for _, value in section:
        if isinstance(value, Pretrained):
            yield value
        elif isinstance(value, BaseModel):
            yield from named_weights(value)


def _revision(store: Store, weights: Pretrained) -> str:
    if is_folder(weights):
        return weights.revision or current_revision(weights)
    name = digest(weights)
    seen = FirstSeen.find(store, name)
    if seen is None:
        seen = FirstSeen(name=weights.name, revision=current_revision(weights)).commit(store, name)
    return seen.revision
