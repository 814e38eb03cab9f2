"""Who may use the service: the token, and the checks that keep other sites' pages out."""

import hmac
import ipaddress
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN = "SIDESPIN_TOKEN"

_OPEN_PATHS = ("/", "/page.css", "/page.js", "/health")


@dataclass(frozen=True)
class AccessControl:
    """ASGI middleware. Without a token, the server must be listening on loopback."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        # Another site can point a name of its own at 127.0.0.1, and browsers then take it for this one.
        if not self.token and not _names_loopback(headers.get("host", "")):
            error = f"Call this service as localhost or 127.0.0.1. For any other name, set {TOKEN}."
            return JSONResponse({"error": error}, 403)
        if scope["method"] in ("GET", "HEAD") and scope["path"] in _OPEN_PATHS:
            return None
        if _from_another_site(headers):
            return JSONResponse({"error": "A page of another site may not use this service."}, 403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        ):
            error = (
                f"The token is missing or wrong. Send the server's {TOKEN} as `Authorization: Bearer ...`."
            )
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        return None


def _names_loopback(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name.lower() == "localhost"


def _from_another_site(headers: Headers) -> bool:
    """Only browsers send these headers. The first also holds behind a proxy that rewrites Host."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
