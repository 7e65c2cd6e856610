"""The page's routes that report the server's configuration and the workspace's state."""

import secrets
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import segno
from fastapi import APIRouter, Query, Request, Response

from drupe.detection.model_card import BUNDLED_FRUITS
from drupe.i18n import Language, translate
from drupe.io.atomic import encode_json
from drupe.media.file_discovery import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from drupe.web.auth import AccessPolicy
from drupe.web.error_handlers import get_request_language
from drupe.web.limits import get_max_body_bytes
from drupe.web.workspace.count_worker import CountWorker
from drupe.web.workspace.errors import hide_library_reason
from drupe.web.workspace.file_repository import FileRepository, StoredFile, sort_by_name
from drupe.web.workspace.model_registry import ModelRegistry
from drupe.web.workspace.survey_repository import SurveyRepository
from drupe.web.workspace.training_job import MIN_GROUP_COUNT, TrainingJob, is_training_available


def create_state_router(
    files: FileRepository,
    surveys: SurveyRepository,
    models: ModelRegistry,
    count_worker: CountWorker,
    training_job: TrainingJob,
    access_policy: AccessPolicy,
    get_all_surveys: Callable[[], dict[str, SurveyRepository]],
) -> APIRouter:
    """Create the routes `/work` and `/work/setup`."""
    router, workspace = APIRouter(prefix="/work"), files.workspace
    instance_id = secrets.token_hex(4)  # keeps state versions unique across restarts

    @router.get("/setup")
    def get_configuration() -> dict[str, object]:
        return {
            "workspace_id": workspace.id,
            "can_train": is_training_available(),
            "folder": str(workspace.root),
            "photos": {"suffixes": sorted(IMAGE_SUFFIXES), "max_bytes": get_max_body_bytes("/work/photos")},
            "videos": {"suffixes": sorted(VIDEO_SUFFIXES), "max_bytes": get_max_body_bytes("/work/videos")},
            "links": [
                {"url": url, "code": segno.make_qr(url).svg_data_uri(light="white")}
                for url in access_policy.network_urls
            ],
        }

    @router.get("")
    def get_state(request: Request, cached_version: Annotated[str, Query(alias="known")] = "") -> Response:
        """The page polls this. The workspace's contents are omitted if the page has their current version."""
        language = get_request_language(request)
        version = f"{instance_id}-{workspace.change_count}-{language}"
        worker_error, training = count_worker.error, training_job.status
        state: dict[str, object] = {
            "workspace_id": workspace.id,
            "models": {
                "bundled": list(BUNDLED_FRUITS),
                "own": list(models.find_custom_models()),
                "removable": models.list_removable_models(),
            },
            "training": asdict(training)
            | {"error": training.error and translate(training.error, language), "min_tree_count": MIN_GROUP_COUNT},
            "surveys": [_serialize_survey(*item) for item in get_all_surveys().items()],
            "video_progress": count_worker.video_progress,
            "fault": worker_error and translate(hide_library_reason(worker_error), language),
        }
        if version != cached_version:
            settings = workspace.read_settings()
            detector = models.try_load_detector(settings.model_name)
            stored_files = sort_by_name(files.list_files())
            trees = surveys.list_trees(stored_files)
            state |= {
                "version": version,
                "classes": detector.classes if detector else [],
                "settings": settings.to_dict(),
                "files": [_serialize_file(file, language) for file in stored_files],
                "trees": [tree.to_dict() for tree in trees],
                "plan": surveys.serialize_plan(trees),
                "blocks": [block.to_dict() for block in surveys.read_blocks(trees).values()],
            }
        return Response(encode_json(state, indent=None), media_type="application/json")

    return router


def _serialize_survey(survey_id: str, survey: SurveyRepository) -> dict[str, str]:
    settings = survey.files.workspace.read_settings()
    return {"id": survey_id, "farm_name": settings.farm_name, "date": settings.date}


def _serialize_file(file: StoredFile, language: Language) -> dict[str, Any]:
    """Return the file as the page receives it, with flags as 0 or 1."""
    return {
        "id": file.id,
        "digest": file.digest,
        "name": file.name,
        "is_video": int(file.is_video),
        "width": file.width,
        "height": file.height,
        "block": file.block,
        "row": file.row,
        "tree": file.tree,
        "is_waiting": int(file.is_pending),
        "fault": file.error and translate(hide_library_reason(file.error), language),
        "model_count": file.predicted_count,
        "count": file.corrected_count,
        "corrections": file.correction_count,
        "is_checked": int(file.is_reviewed),
        "revision": file.revision,
        "stage_counts": file.stage_counts,
        "region": file.region,
        "warnings": file.warnings,
        "uncertainty": round(file.uncertainty, 2),
    }
