"""The error for a file that is at fault itself."""

from sidespin_models.errors import InputError


class Unreadable(InputError):
    """A video or an array that cannot be used, on any machine."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name
        self.problem = problem
        """The cause and the remedy, without the file's name."""

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}"
