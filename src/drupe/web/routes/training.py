"""The page's routes that start and cancel training."""

from typing import Annotated

from fastapi import APIRouter, Body

from drupe.web.idempotency import make_idempotent
from drupe.web.workspace.database import Workspace
from drupe.web.workspace.training_job import TrainingJob

MAX_MINUTES = 600


def create_training_router(workspace: Workspace, training_job: TrainingJob) -> APIRouter:
    """Create the routes of `/work/training`. Its status is part of the state."""
    router, apply_once = APIRouter(prefix="/work/training"), make_idempotent(workspace)

    @router.post("")
    @apply_once
    def start_training(minutes: Annotated[float, Body(embed=True, gt=0, le=MAX_MINUTES)]) -> None:
        training_job.start(minutes)

    @router.delete("")
    @apply_once
    def cancel_training() -> None:
        training_job.cancel()

    return router
