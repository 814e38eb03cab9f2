"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Literal

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from sidespin.serving import openapi, page
from sidespin.serving.access import AccessControl
from sidespin.serving.champion import ChampionService
from sidespin.serving.metrics import ServiceMetrics
from sidespin.serving.predictions import answer_request
from sidespin.settings import Serve
from sidespin.sports import SPORTS


class Health(BaseModel, frozen=True, use_attribute_docstrings=True):
    status: Literal["starting", "ok", "degraded"]
    champions: dict[str, int | None]
    """The version that answers, by sport."""
    problems: list[str]


def create_app(services: Sequence[ChampionService], limits: Serve, token: str | None) -> FastAPI:
    @asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(service.follow()) for service in services]
            yield
            for task in tasks:
                task.cancel()

    # FastAPI's own pages of documentation load scripts from other sites.
    app = FastAPI(
        title="sidespin", version=version("sidespin"), lifespan=following, docs_url=None, redoc_url=None
    )
    app.add_middleware(AccessControl, token=token)
    metrics = ServiceMetrics(services)
    for service in services:
        _add_sport(app, service, limits, metrics)
    _add_page(app, limits, token)

    @app.get("/health", responses={503: {"model": Health, "description": "It is still starting."}})
    async def health(response: Response) -> Health:
        """Which versions answer, and what is wrong. It needs no token."""
        problems = [problem for service in services for problem in service.problems]
        champions = {service.sport.name: service.version for service in services}
        if starting():
            response.status_code = 503
            return Health(status="starting", champions=champions, problems=problems)
        return Health(status="degraded" if problems else "ok", champions=champions, problems=problems)

    started = False

    def starting() -> bool:
        """A sport's first promotion must not take a replica away from the other sports' callers."""
        nonlocal started
        started = started or not any(service.starting for service in services)
        return not started

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.post("/predict/{sport}", include_in_schema=False)
    async def unknown_sport(sport: str) -> None:
        raise HTTPException(404, f"There is no sport called {sport!r}. Choose from: {', '.join(SPORTS)}.")

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return app


def _add_sport(app: FastAPI, service: ChampionService, limits: Serve, metrics: ServiceMetrics) -> None:
    sport = service.sport

    async def counted(request: Request, for_page: bool) -> Response:
        began = time.monotonic()
        try:
            response = await answer_request(request, service, limits, for_page)
        except HTTPException as error:
            metrics.count(sport.name, error.status_code, time.monotonic() - began)
            raise
        metrics.count(sport.name, response.status_code, time.monotonic() - began)
        return response

    @app.post(
        f"/predict/{sport.name}",
        operation_id=f"predict_{sport.name}",
        summary=f"The {sport.name} champion's answer for one {sport.noun}",
        responses=openapi.responses(sport),
        openapi_extra={"requestBody": openapi.request_body(sport)},
    )
    async def predict(request: Request) -> Response:
        return await counted(request, for_page=False)

    @app.post(f"/page/{sport.name}", include_in_schema=False)
    async def predict_for_page(request: Request) -> Response:
        return await counted(request, for_page=True)


def _add_page(app: FastAPI, limits: Serve, token: str | None) -> None:
    def add(path: str, text: str, media_type: str) -> None:
        @app.get(path, include_in_schema=False)
        async def send() -> Response:
            return Response(text, media_type=media_type, headers=page.HEADERS)

    add("/", page.render_page(list(SPORTS.values()), limits, needs_token=bool(token)), "text/html")
    add("/page.css", page.asset("page.css"), "text/css")
    add("/page.js", page.asset("page.js"), "text/javascript")
