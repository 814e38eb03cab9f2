"""Finds the file that a sheet names, however its system spells the path."""

import bisect
import difflib
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath, PureWindowsPath

MISSING_FILE = "no such file"
"""Begins the problem of a row whose file is not in the folder, perhaps because it is yet to arrive."""
NEIGHBOURS = 15
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx",
    ".ts", ".mts", ".m2ts", ".m2t", ".tod", ".mpg", ".mpeg", ".m2p", ".vob", ".mod", ".mxf",
    ".asf", ".wmv", ".flv", ".ogv", ".ogg", ".ogm", ".dv", ".dif",
)  # fmt: skip
MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, ".npy")
_ELAN_SUFFIX = ".eaf"


class FileIndex:
    """A competition's files."""

    def __init__(self, files: Sequence[str]) -> None:
        self._by_spelling: dict[str, list[str]] = {}
        for file in files:
            self._by_spelling.setdefault(fold(file), []).append(file)
        self._spellings = sorted(self._by_spelling)
        self._by_stem = {PurePosixPath(spelling).stem: spelling for spelling in self._spellings}
        self._by_id: dict[str, list[str]] = {}
        for file in files:
            path = PurePosixPath(fold(file))
            if path.suffix in MEDIA_SUFFIXES:
                for name in {path.stem, str(path.with_suffix(""))}:
                    self._by_id.setdefault(name, []).append(file)

    def __contains__(self, typed: str) -> bool:
        return bool(self._matches(PureWindowsPath(typed).as_posix()))

    def _matches(self, relative: str) -> list[str]:
        """An id is a video's name without its extension. ELAN names its own file, called as the video is."""
        spelling = fold(relative)
        name = spelling.removesuffix(_ELAN_SUFFIX)
        anywhere = self._by_id.get(name, [])
        # A copy in a subfolder does not make the id ambiguous.
        named = [file for file in anywhere if fold(file).rpartition(".")[0] == name] or anywhere
        exact = self._by_spelling.get(spelling, [])
        return named or exact if spelling.endswith(_ELAN_SUFFIX) else exact or named

    def resolve_by_name(self, typed: str) -> str:
        """As `resolve`, for tools that write where the file lay on the annotator's computer."""
        path = PureWindowsPath(typed)
        if typed in self:
            return self.resolve(typed)
        same_stem = self._by_id.get(fold(path.stem), [])
        named = [file for file in same_stem if fold(file).endswith(fold(path.name))]
        return named[0] if len(named) == 1 else self.resolve(path.name)

    def resolve(self, typed: str) -> str:
        """The folder's own entry for a path. Raises ValueError with the row's problem."""
        path = PureWindowsPath(typed)
        if path.anchor or ".." in path.parts:
            raise ValueError(
                f"'{typed}' points outside the competition's folder. "
                "Put the file in the folder, and give its path from there"
            )
        relative = path.as_posix()
        matches = self._matches(relative)
        if relative in matches:
            return relative
        if len(matches) > 1:
            raise ValueError(f"'{typed}' could be {' or '.join(matches)}. Spell it as the file is named")
        if not matches:
            nearest = self._nearest(fold(relative))
            remedy = f"The nearest is '{nearest}'" if nearest else "Add it, or correct the name"
            raise ValueError(f"{MISSING_FILE}: '{typed}' is not in the folder. {remedy}")
        return matches[0]

    def _nearest(self, spelling: str) -> str | None:
        # Comparing with every file would take minutes for a long sheet beside the wrong videos.
        position = bisect.bisect(self._spellings, spelling)
        candidates = self._spellings[max(position - NEIGHBOURS, 0) : position + NEIGHBOURS]
        if same_stem := self._by_stem.get(PurePosixPath(spelling).stem):
            candidates = [same_stem]
        close = difflib.get_close_matches(spelling, candidates, n=1, cutoff=0 if same_stem else 0.5)
        return self._by_spelling[close[0]][0] if close else None


def fold(path: str) -> str:
    """macOS stores accents apart from their letters, and neither it nor Windows minds case."""
    return unicodedata.normalize("NFC", path.casefold())
