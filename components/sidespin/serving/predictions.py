"""Takes one request from its first byte to its response."""

import asyncio
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from sidespin.serving.champion import ChampionService
from sidespin.serving.messages import Reply, Upload
from sidespin.serving.uploads import check_declared_size, receive_upload
from sidespin.settings import Serve

log = logging.getLogger(__name__)

_CALLER_LEFT = 499
"""As nginx has it. It is only ever seen in the metrics."""


async def answer_request(
    request: Request, service: ChampionService, limits: Serve, for_page: bool
) -> Response:
    """Raises HTTPException for whatever is not an item of `predict`."""
    check_declared_size(request, limits)
    _check_room(service, limits)
    service.requests += 1
    try:
        with tempfile.TemporaryDirectory(prefix="upload-", dir=service.scratch) as folder:
            upload = await receive_upload(request, service.sport, limits, Path(folder))
            busy_workers = min(service.requests, limits.workers)
            upload = upload.model_copy(update={"for_page": for_page, "busy_workers": busy_workers})
            reply = await _reply(request, service, upload, limits)
    except ClientDisconnect:
        raise HTTPException(_CALLER_LEFT, "The caller has left.") from None
    except OSError as error:
        log.error("An upload could not be stored: %s. Free space there, or set TMPDIR.", error)
        raise HTTPException(507, "The server has no room for the upload. Try again later.") from None
    finally:
        service.requests -= 1
    if reply.fault:
        log.error("%s could not be scored. %s", upload.names["video"], reply.fault)
        raise HTTPException(
            500, f"{upload.names['video']}: The worker failed while scoring it. The server's log says why."
        )
    media_type = "text/html" if for_page and not reply.refused else "application/json"
    return Response(reply.body, 422 if reply.refused else 200, media_type=media_type)


def _check_room(service: ChampionService, limits: Serve) -> None:
    name = service.sport.name
    if service.version is None:
        if service.starting:
            reason = f"The {name} champion is not loaded yet. Try again shortly."
        else:
            reason = f"There is no {name} champion yet. Approve a version."
        raise HTTPException(503, " ".join(service.problems) or reason, {"Retry-After": "5"})
    if service.requests >= limits.workers + limits.queue:
        raise HTTPException(503, f"The {name} queue is full. Try again shortly.", {"Retry-After": "1"})


async def _reply(request: Request, service: ChampionService, upload: Upload, limits: Serve) -> Reply:
    reply = service.submit(upload)
    # With the body read, the next thing to arrive can only be the caller's leaving.
    left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        submitted = time.monotonic()
        # A whole match may take longer than the limit, and so may waiting behind one.
        while (idle := time.monotonic() - max(submitted, service.progressed_at)) < limits.timeout_seconds:
            patience = limits.timeout_seconds - idle
            await asyncio.wait([reply, left], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if reply.done():
                return reply.result()
            if left.done():
                raise ClientDisconnect
        raise HTTPException(
            504,
            f"{upload.names['video']}: There was no answer within {limits.timeout_seconds:g} s. "
            "Send a shorter video, or have serve.timeout_seconds raised.",
        )
    finally:
        reply.cancel()
        left.cancel()
