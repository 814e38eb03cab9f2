"""Where `predict --out` may write, as far as that is the same for every sport."""

import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath

from sidespin_models.errors import InputError

MAX_TIMELINES = 100
"""More would make a picture too tall to open."""


def check_destination(path: Path, formats: Mapping[str, str]) -> None:
    """`formats` are the suffixes that may be written, each with what it holds."""
    if path.name.lower() == "labels.csv":
        raise InputError(f"Writing {path} would pass predictions off as labels. Choose another name.")
    if path.suffix.lower() not in formats:
        choices = ", ".join(f"{suffix} for {content}" for suffix, content in formats.items())
        raise InputError(f"{path} names no format. End the name in one of these: {choices}.")
    try:
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another name.") from None
    if nearest != path and not nearest.is_dir():
        raise InputError(f"{path} cannot be written, as {nearest} is not a folder. Choose another place.")
    if not _is_writable(nearest):
        raise InputError(f"{nearest} may not be written to. Change its permissions, or choose another place.")


def _is_writable(path: Path) -> bool:
    """A folder is tried, since a network share may refuse what its permissions allow."""
    if not path.is_dir():
        return os.access(path, os.W_OK)
    try:
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return False
    return True


def check_one_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")


def check_picture(path: Path, timelines: int) -> None:
    check_one_file(path)
    if timelines > MAX_TIMELINES:
        raise InputError(
            f"{path}: a picture holds up to {MAX_TIMELINES} timelines, not {timelines}. Give fewer videos."
        )


def check_distinct_names(videos: Collection[str], path: Path) -> None:
    if len({PurePath(video).stem for video in videos}) < len(set(videos)):
        raise InputError(
            f"{path}: this format knows videos by name, and two share theirs. Write a .csv file."
        )


def file_for_each(videos: Collection[str], path: Path) -> dict[str, Path]:
    """For a format that holds one video in a file. For several videos, `path` becomes a folder."""
    check_distinct_names(videos, path)
    if len(set(videos)) < 2 and not path.is_dir():
        return dict.fromkeys(videos, path)
    if path.is_file():
        raise InputError(f"{path} is a file, and these videos need a folder of files. Choose another name.")
    return {video: path / f"{PurePath(video).stem}{path.suffix.lower()}" for video in videos}
