"""The page's routes for images, videos, annotations and models."""

import json
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Body, File, Form, Query, Request, Response, UploadFile
from fastapi import Path as PathParameter
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.web.idempotency import IdempotencyKey, find_response, make_idempotent, save_response
from drupe.web.workspace.annotations import Annotation, merge_concurrent_edit
from drupe.web.workspace.count_worker import CountWorker
from drupe.web.workspace.file_repository import FileRepository
from drupe.web.workspace.model_registry import ModelRegistry
from drupe.web.workspace.previews import PreviewSize, encode_preview, get_video_overlay_path
from drupe.web.workspace.survey_repository import SurveyRepository
from drupe.web.workspace.uploads import ImportedFile, get_video_suffix, import_image, import_video

FileId = Annotated[int, PathParameter(ge=1, lt=2**63)]  # the range of SQLite's row IDs
FileName = Annotated[str, Query(alias="name", min_length=1, max_length=500)]

# The page appends the file's digest to each preview URL, so a cached preview is never stale.
_PREVIEW_HEADERS = {"Cache-Control": "private, max-age=86400"}


class AnnotationSnapshot(BaseModel):
    """All annotations of an image."""

    annotations: list[Annotation] = Field(alias="marks")
    is_reviewed: bool = Field(alias="is_checked")


class AnnotationUpdate(AnnotationSnapshot):
    """An edit. With `base`, it is merged with concurrent changes. Otherwise `revision` must be the current one."""

    base: AnnotationSnapshot | None = None
    revision: int = -1


def create_file_router(
    files: FileRepository, surveys: SurveyRepository, models: ModelRegistry, count_worker: CountWorker
) -> APIRouter:
    """Create the routes that upload, preview, correct and delete files, and that add and select models."""
    router, workspace = APIRouter(prefix="/work"), files.workspace
    apply_once = make_idempotent(workspace)

    async def receive_upload(
        request: Request,
        name: str,
        suffix: str,
        import_file: Callable[[FileRepository, Path, str], ImportedFile],
        key: str | None,
        planned_tree_id: int | None = None,
    ) -> object:
        with TemporaryDirectory(dir=workspace.temporary_directory) as directory:
            upload_path = Path(directory, f"upload{suffix}")
            await _write_request_body(request, upload_path)
            return await run_in_threadpool(
                import_upload, key, planned_tree_id, lambda: import_file(files, upload_path, name)
            )

    def import_upload(key: str | None, planned_tree_id: int | None, import_file: Callable[[], ImportedFile]) -> object:
        if (response := find_response(workspace, key)) is not None:
            return json.loads(response)
        imported = import_file()
        body = {"id": imported.file.id, "replaced": imported.replaced_names}
        surveys.assign_planned_tree(imported.file.id, planned_tree_id)
        save_response(workspace, key, body)
        count_worker.notify()
        return body

    @router.post("/photos")
    async def upload_image(
        request: Request,
        name: FileName,
        key: IdempotencyKey = None,
        planned_tree_id: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
    ) -> object:
        return await receive_upload(request, name, "", import_image, key, planned_tree_id)

    @router.post("/videos")
    async def upload_video(request: Request, name: FileName, key: IdempotencyKey = None) -> object:
        return await receive_upload(request, name, get_video_suffix(name), import_video, key)

    @router.delete("/files/{file_id}")
    @apply_once
    def delete_file(file_id: FileId) -> None:
        files.delete_files([files.get_file(file_id)])

    @router.get("/files/{file_id}/{size}.jpg")
    def get_preview(file_id: FileId, size: PreviewSize) -> Response:
        content = encode_preview(files, files.get_file(file_id), size)
        return Response(content, media_type="image/jpeg", headers=_PREVIEW_HEADERS)

    @router.get("/files/{file_id}/counted.mp4")
    def get_video_overlay(file_id: FileId) -> FileResponse:
        return FileResponse(get_video_overlay_path(files, files.get_file(file_id)), media_type="video/mp4")

    @router.get("/files/{file_id}/marks")
    def get_annotations(
        file_id: FileId, uncorrected: Annotated[bool, Query(alias="as_found")] = False
    ) -> dict[str, object]:
        with files.workspace.begin_transaction():
            file, annotations = files.get_file(file_id), files.read_annotations(file_id, uncorrected=uncorrected)
        return {"revision": file.revision, "is_checked": file.is_reviewed, "marks": annotations}

    @router.put("/files/{file_id}/marks")
    @apply_once
    def update_annotations(file_id: FileId, update: AnnotationUpdate) -> dict[str, int]:
        revision, annotations, is_reviewed = update.revision, update.annotations, update.is_reviewed
        if base := update.base:
            file = files.get_file(file_id)
            revision = file.revision
            annotations = merge_concurrent_edit(
                base.annotations, annotations, files.read_annotations(file_id), is_reviewed
            )
            if is_reviewed == base.is_reviewed:
                is_reviewed = file.is_reviewed
        return {"revision": files.save_corrections(file_id, revision, annotations, is_reviewed).revision}

    @router.put("/files/{file_id}/region")
    @apply_once
    def set_region(
        file_id: FileId, region: Annotated[list[float] | None, Body(embed=True, min_length=4, max_length=4)] = None
    ) -> None:
        files.set_region(file_id, region)
        count_worker.notify()

    @router.delete("/models")
    @apply_once
    def delete_model(model_name: Annotated[str, Query(alias="name")]) -> None:
        if model_name == workspace.read_settings().model_name:
            raise DrupeError(Message("{name}: is in use; pick another model first", name=model_name))
        models.delete_model(model_name)

    @router.put("/model")
    @apply_once
    def select_model(model_name: Annotated[str, Body(alias="name", embed=True, max_length=300)]) -> None:
        models.load_detector(model_name)  # rejects a model that is unknown or does not load
        files.queue_recount(model_name)
        count_worker.notify()

    @router.post("/models")
    def upload_model(
        model_name: Annotated[str, Form(alias="name", max_length=200)],
        card_upload: Annotated[UploadFile, File(alias="card")],
        graph_upload: Annotated[UploadFile, File(alias="graph")],
    ) -> dict[str, str]:
        return {"name": models.add_model(model_name, card_upload.file, graph_upload.file)}

    return router


async def _write_request_body(request: Request, path: Path) -> None:
    with path.open("wb") as stream:
        try:
            async for chunk in request.stream():
                await run_in_threadpool(stream.write, chunk)
        except ClientDisconnect:
            raise HTTPException(HTTPStatus.BAD_REQUEST, Message("the upload was cut off")) from None
