"""Competition folders for the readers' tests."""

from dataclasses import dataclass

from sidespin_models.errors import InputError


@dataclass
class MemoryFolder:
    contents: dict[str, bytes]
    name: str = "event"

    @classmethod
    def of(cls, texts, videos=()):
        encoded = {file: text.encode() if isinstance(text, str) else text for file, text in texts.items()}
        return cls(encoded | dict.fromkeys(videos, b""))

    @classmethod
    def listing(cls, path):
        """A real folder's sheet, and the names of its other files."""
        return cls.of(
            {"labels.csv": (path / "labels.csv").read_bytes()}, [f.name for f in path.glob("*.[mn]*")]
        )

    @property
    def files(self):
        return sorted(self.contents)

    def read(self, file, limit):
        if len(self.contents[file]) > limit:
            raise InputError(f"{file} is larger than {limit} bytes.")
        return self.contents[file]
