"""The surveys of a work folder. Each is a workspace with its own routes and workers, and all share the models."""

import threading
from contextlib import ExitStack
from typing import Any

from fastapi import FastAPI, Request
from starlette.types import Receive, Scope, Send

from drupe.i18n import Message
from drupe.web.auth import AccessPolicy
from drupe.web.error_handlers import register_error_handlers
from drupe.web.idempotency import make_idempotent
from drupe.web.routes.downloads import create_download_router
from drupe.web.routes.files import create_file_router
from drupe.web.routes.state import create_state_router
from drupe.web.routes.survey import create_survey_router
from drupe.web.routes.training import create_training_router
from drupe.web.workspace.count_worker import CountWorker
from drupe.web.workspace.database import DATABASE_FILE, Workspace
from drupe.web.workspace.errors import NotFoundError
from drupe.web.workspace.file_repository import FileRepository
from drupe.web.workspace.model_registry import ModelRegistry
from drupe.web.workspace.survey_repository import SurveyRepository
from drupe.web.workspace.training_job import TrainingJob

FIRST_SURVEY_ID = "1"  # is stored in the work folder itself, and the others in surveys/<ID>


class SurveyDispatcher:
    """An ASGI application for the routes under /work. The query parameter `survey` selects the survey.

    Args:
        root_workspace: The work folder.
        models: The models of all surveys.
        access_policy: Provides the URLs for other devices.
        threads: The maximum number of CPU threads for counting, or None for all cores.
        app_options: Keyword arguments for each survey's `FastAPI`.
    """

    def __init__(
        self,
        root_workspace: Workspace,
        models: ModelRegistry,
        access_policy: AccessPolicy,
        threads: int | None,
        app_options: dict[str, Any],
    ) -> None:
        self._root_workspace = root_workspace
        self._surveys_directory = root_workspace.root / "surveys"
        self._models = models
        self._access_policy = access_policy
        self._threads = threads
        self._app_options = app_options
        self._apps: dict[str, FastAPI] = {}
        self._surveys: dict[str, SurveyRepository] = {}
        self._exit_stack = ExitStack()
        self._creation_lock = threading.Lock()

    def start(self) -> None:
        """Open every survey, and start its workers."""
        self._open_survey(FIRST_SURVEY_ID, self._root_workspace)
        names = [path.parent.name for path in self._surveys_directory.glob(f"*/{DATABASE_FILE}")]
        for survey_id in sorted(filter(str.isdecimal, names), key=int):
            self._open_survey(survey_id, Workspace(self._surveys_directory / survey_id))

    def stop(self) -> None:
        """Stop the workers, and close the workspaces."""
        self._exit_stack.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        survey_id = Request(scope).query_params.get("survey", FIRST_SURVEY_ID)
        if survey_id not in self._apps:
            raise NotFoundError(Message("the work folder has no survey {name}", name=survey_id))
        await self._apps[survey_id](scope, receive, send)

    def _open_survey(self, survey_id: str, workspace: Workspace) -> None:
        files, models = FileRepository(workspace), self._models
        surveys = SurveyRepository(files)
        count_worker, training_job = (
            CountWorker(files, models, self._threads),
            TrainingJob(files, models, self._threads),
        )
        app = FastAPI(**self._app_options)
        for router in (
            create_file_router(files, surveys, models, count_worker),
            create_survey_router(files, surveys),
            create_state_router(
                files, surveys, models, count_worker, training_job, self._access_policy, self._surveys.copy
            ),
            create_training_router(workspace, training_job),
            create_download_router(files, surveys, models, self._surveys.copy),
        ):
            app.include_router(router)

        @app.post("/work/surveys")
        @make_idempotent(workspace)
        def create_survey() -> None:
            """Add an empty survey with this one's farm name and model."""
            settings = workspace.read_settings()
            with self._creation_lock:
                new_id = str(max(map(int, self._surveys)) + 1)
                new_workspace = Workspace(self._surveys_directory / new_id)
                new_workspace.update_settings(farm_name=settings.farm_name, model_name=settings.model_name)
                self._open_survey(new_id, new_workspace)

        register_error_handlers(app)
        count_worker.start()
        for close in (workspace.close, count_worker.stop, training_job.stop):
            self._exit_stack.callback(close)
        self._apps[survey_id], self._surveys[survey_id] = app, surveys
