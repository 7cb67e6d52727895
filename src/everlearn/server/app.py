"""The routes, the page and the guard, put together."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

import everlearn
from everlearn.server.bodies import Bodies
from everlearn.server.errors import answer_errors
from everlearn.server.guard import Guard
from everlearn.server.metrics import Measured
from everlearn.server.once import Once
from everlearn.server.options import refuse_stray_options
from everlearn.server.routes import (
    cameras,
    downloads,
    editing,
    history,
    hugging_face,
    inbox,
    learning,
    predicting,
    quality,
    review,
    status,
)
from everlearn.server.schemas import Error
from everlearn.server.scratch import remove_leftovers
from everlearn.server.service import Service

_PAGE = Path(__file__).parent / "page"
_ROUTES = (
    predicting,
    hugging_face,
    learning,
    editing,
    history,
    review,
    inbox,
    quality,
    cameras,
    downloads,
)


def routes() -> APIRouter:
    router = APIRouter()
    for module in _ROUTES:
        router.include_router(module.router, dependencies=[Depends(refuse_stray_options)])
    router.include_router(status.router)  # monitors add options of their own
    return router


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        remove_leftovers()
        if service.inbox:
            service.inbox.refill()
        service.watch.start()
        yield
        service.close()

    app = FastAPI(
        title="everlearn",
        summary="Teach an image classifier, and ask it.",
        version=everlearn.__version__,
        lifespan=lifespan,
        docs_url=None,  # both viewers load their scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Error, "description": "Refused. Nothing was changed."}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.include_router(routes())

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may say text/plain
    app.mount("/page", StaticFiles(directory=_PAGE))
    if service.token:
        document = app.openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    answer_errors(app)
    # A request passes them from the last to the first.
    app.add_middleware(Once)
    app.add_middleware(Bodies)
    app.add_middleware(Guard, sessions=service.sessions)
    app.add_middleware(Measured, metrics=service.metrics)
    return app
