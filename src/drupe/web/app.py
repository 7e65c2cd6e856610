"""The ASGI application: the page, its routes and the HTTP API."""

import mimetypes
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.security import HTTPBearer
from fastapi.telemetry import TelemetryConfig
from starlette.responses import FileResponse, HTMLResponse
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

import drupe
from drupe.web.auth import AccessControlMiddleware, AccessPolicy
from drupe.web.error_handlers import register_error_handlers
from drupe.web.limits import RequestLimitMiddleware
from drupe.web.routes.api import create_api_router
from drupe.web.survey_dispatcher import SurveyDispatcher
from drupe.web.workspace.database import Workspace
from drupe.web.workspace.model_registry import ModelRegistry

STATIC_DIRECTORY = Path(__file__).parent / "static"
MAX_API_WORKERS = 3  # API requests that are processed concurrently; the others wait

# By default, FastAPI reports each request to any OpenTelemetry exporter that the environment configures.
_TELEMETRY_DISABLED = TelemetryConfig(
    tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False
)


def create_app(
    workspace: Workspace, models: ModelRegistry, access_policy: AccessPolicy, threads: int | None = None
) -> FastAPI:
    """Create the application.

    Args:
        workspace: Stores the page's files and corrections. The application closes it at shutdown.
        models: The models that requests may select.
        access_policy: The accepted hosts, and the access token if there is one.
        threads: The maximum number of CPU threads for counting, or None for all cores.
    """
    app_options = {"docs": None, "openapi_url": None, "telemetry": _TELEMETRY_DISABLED}
    dispatcher = SurveyDispatcher(workspace, models, access_policy, threads, app_options)
    api_executor = ThreadPoolExecutor(min(MAX_API_WORKERS, threads or os.cpu_count() or 1))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        dispatcher.start()
        yield
        dispatcher.stop()
        api_executor.shutdown(cancel_futures=True)

    app = FastAPI(
        title="Drupe",
        summary="Find, count and locate fruit on trees.",
        version=drupe.__version__,
        docs=None,  # the default pages load their scripts from a CDN
        telemetry=_TELEMETRY_DISABLED,
        lifespan=lifespan,
    )
    # This dependency only declares the token in the OpenAPI document. AccessControlMiddleware verifies it.
    security_schemes = [Depends(HTTPBearer(auto_error=False))] if access_policy.token else []
    app.include_router(create_api_router(models, api_executor), dependencies=security_schemes)
    app.router.routes.append(Route("/work{subpath:path}", dispatcher, include_in_schema=False))

    @app.get("/", include_in_schema=False)
    def get_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    def get_api_documentation() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="/openapi.json",
            title="Drupe API",
            swagger_js_url="/swagger-ui/swagger-ui-bundle.js",
            swagger_css_url="/swagger-ui/swagger-ui.css",
            swagger_favicon_url="/static/icon.svg",
            swagger_ui_parameters={"validatorUrl": None},
        )

    app.mount("/swagger-ui", StaticFiles(packages=[("fastapi_offline", "static")]))
    # The Windows registry may map .js to another type, and browsers then reject the modules.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    register_error_handlers(app)
    app.add_middleware(RequestLimitMiddleware)
    app.add_middleware(AccessControlMiddleware, policy=access_policy)
    return app
