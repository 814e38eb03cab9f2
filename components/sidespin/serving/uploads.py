"""Receives a multipart form: its files go straight to disk, under names that the server chooses."""

import asyncio
import io
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request

from sidespin.inference.schema import request_columns
from sidespin.interface.sport import Sport
from sidespin.serving.messages import Upload
from sidespin.settings import Serve
from sidespin.sheets.grid import GridRow, Titles

FORCE = "force"

_LONGEST_FIELD = 1000
_SLOWEST_BYTES_PER_SECOND = 10_000
_EXTENSION = re.compile(r"(\.\w{1,12}){1,2}\Z", re.ASCII)
_BOOLEAN = TypeAdapter(bool)
_EXAMPLE = "With curl, that is: -F video=@FILE"


def too_large(limits: Serve) -> str:
    return (
        f"The upload is larger than {limits.upload_megabytes:g} MB. Cut the video, export it smaller, or "
        "have serve.upload_megabytes raised. `sidespin predict` takes a file of any size."
    )


def check_declared_size(request: Request, limits: Serve) -> None:
    _check_size(int(request.headers.get("content-length", 0)), limits)


async def receive_upload(request: Request, sport: Sport, limits: Serve, folder: Path) -> Upload:
    """Raises HTTPException as soon as something is wrong, without waiting for the rest."""
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise HTTPException(422, f"Send multipart/form-data, with the file as `video`. {_EXAMPLE}")
    try:
        with ExitStack() as open_files:
            form = _Form(sport, folder, options[b"boundary"], open_files)
            form.add_fields(request.query_params.multi_items())
            async for chunk in _limited(request.stream(), limits):
                form.parser.write(chunk)
    except FormParserError:
        raise HTTPException(422, f"The body is not valid multipart/form-data. {_EXAMPLE}") from None
    return form.upload()


async def _limited(chunks: AsyncIterator[bytes], limits: Serve) -> AsyncIterator[bytes]:
    clock = asyncio.get_running_loop().time
    began, received = clock(), 0
    while True:
        deadline = min(clock(), began + received / _SLOWEST_BYTES_PER_SECOND) + limits.stall_seconds
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(chunks, None)
        except TimeoutError:
            error = "The upload stalled, or is too slow. Send it again."
            raise HTTPException(408, error, {"Connection": "close"}) from None
        if chunk is None:
            return
        received += len(chunk)
        _check_size(received, limits)
        yield chunk


def _check_size(size: int, limits: Serve) -> None:
    if size > limits.upload_megabytes * 1e6:
        raise HTTPException(413, too_large(limits))


class _Form:
    """A form as far as it has arrived. Starlette's parser gives its files no path for a decoder to open."""

    def __init__(self, sport: Sport, folder: Path, boundary: bytes, open_files: ExitStack) -> None:
        self._sport, self._folder, self._open_files = sport, folder, open_files
        self._roles = ("video", *sport.sidecars)
        self._titles = Titles([each for each in sport.labels.COLUMNS if each.role != "file"], labelled=False)
        self._files: dict[str, Path] = {}
        self._names: dict[str, str] = {}
        self._fields: dict[str, io.BytesIO] = {}
        self._header, self._disposition = bytearray(), b""
        self._part: IO[bytes] = io.BytesIO()
        self._complete = False
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_text,
                "on_header_value": self._on_header_text,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_part_start,
                "on_part_data": self._on_part_data,
                "on_end": self._on_end,
            },
        )

    def add_fields(self, fields: Iterable[tuple[str, str]]) -> None:
        for name, value in fields:
            self._new_part(name, None).write(value.encode())

    def upload(self) -> Upload:
        if not self._complete:
            raise HTTPException(422, "The upload was cut short. Send it again.")
        if "video" not in self._files:
            raise HTTPException(422, f"The request has no file `video`. {_EXAMPLE}")
        fields = {name: text.getvalue().decode(errors="replace") for name, text in self._fields.items()}
        try:
            force = _BOOLEAN.validate_python(fields.pop(FORCE, "") or False)
        except ValidationError:
            raise HTTPException(422, f"`{FORCE}` must be true or false.") from None
        return Upload(files=self._files, names=self._names, values=self._by_column(fields), force=force)

    def _by_column(self, fields: dict[str, str]) -> dict[str, str]:
        """The fields' names are read as a sheet's header is."""
        columns = self._titles.read(GridRow("", [*fields])).columns
        values = {}
        for index, (title, value) in enumerate(fields.items()):
            if index not in columns or columns[index].name in values:
                raise HTTPException(422, f"`{title}` means the same as another field. Send only one of them.")
            values[columns[index].name] = value
        return values

    def _on_header_text(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        if found := re.fullmatch(b"content-disposition(.*)", self._header, re.IGNORECASE):
            self._disposition = bytes(found[1])
        self._header = bytearray()

    def _on_part_start(self) -> None:
        _, options = parse_options_header(self._disposition)
        name, filename = options.get(b"name", b""), options.get(b"filename")
        self._disposition = b""
        self._part = self._new_part(
            name.decode(errors="replace"), None if filename is None else filename.decode(errors="replace")
        )

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if isinstance(self._part, io.BytesIO) and self._part.tell() + end - start > _LONGEST_FIELD:
            raise HTTPException(422, f"A field is longer than {_LONGEST_FIELD} bytes. Send files as files.")
        self._part.write(data[start:end])

    def _on_end(self) -> None:
        self._complete = True

    def _new_part(self, given: str, filename: str | None) -> IO[bytes]:
        name = given.strip().lower()
        if name in self._files or name in self._fields:
            raise HTTPException(422, f"`{name}` is given twice. Send one {self._sport.noun} in a request.")
        if len(self._fields) > len(self._titles.columns) + 1:
            raise HTTPException(422, "There are more fields than a sheet has columns. Send each one once.")
        if name in self._roles:
            return self._new_file(name, filename)
        if filename is None and (name == FORCE or name in self._titles):
            return self._fields.setdefault(name, io.BytesIO())
        fields = [*(column.name for column in request_columns(self._sport)), FORCE]
        kind, known = ("field", fields) if filename is None else ("file", self._roles)
        raise HTTPException(
            422, f"There is no {kind} {given[:50]!r} for {self._sport.name}. Choose from: {', '.join(known)}."
        )

    def _new_file(self, role: str, filename: str | None) -> IO[bytes]:
        if filename is None:
            raise HTTPException(
                422,
                f"`{role}` must be an uploaded file. This service opens no path or address. "
                f"With curl, that is: -F {role}=@FILE",
            )
        if not filename:  # A browser sends this for a file that was not chosen.
            return io.BytesIO()
        filename = filename.replace("%22", '"')  # As browsers and curl send it.
        name = "".join(filter(str.isprintable, re.split(r"[/\\]", filename)[-1])) or role
        # The ending says how a file is read.
        extension = _EXTENSION.search(name)
        ending = self._sport.sidecars.get(role, extension[0] if extension else "")
        self._files[role], self._names[role] = self._folder / f"{role}{ending}", name
        return self._open_files.enter_context(self._files[role].open("wb"))
