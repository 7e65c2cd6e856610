"""The page's routes for the yield report and the downloads."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from fastapi import APIRouter, Response
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse

from drupe.i18n import Language
from drupe.report.survey_results import encode_survey_files
from drupe.survey.estimation import Survey
from drupe.web.limits import MEGABYTE
from drupe.web.workspace.downloads import encode_count_table, encode_labeled_dataset, render_report, write_zip_archive
from drupe.web.workspace.file_repository import FileRepository
from drupe.web.workspace.model_registry import ModelRegistry
from drupe.web.workspace.survey_repository import SurveyRepository
from drupe.web.workspace.yield_estimation import estimate_workspace_yield


def create_download_router(
    files: FileRepository,
    surveys: SurveyRepository,
    models: ModelRegistry,
    get_all_surveys: Callable[[], dict[str, SurveyRepository]],
) -> APIRouter:
    """Create the routes for the report, the result tables and the labeled dataset."""
    router, workspace = APIRouter(prefix="/work"), files.workspace

    def estimate_yield() -> Survey:
        return estimate_workspace_yield(surveys, models, get_all_surveys().values())

    @router.get("/readiness")
    def check_report_inputs() -> None:
        """Responds with an error that names the missing input if no report can be made."""
        estimate_yield()

    @router.get("/report")
    def get_report(language: Language = "en") -> Response:
        survey = estimate_yield()
        return Response(render_report(files, models, survey, language), media_type="text/html")

    @router.get("/tables.zip")
    def download_survey_tables() -> Response:
        entries = encode_survey_files(estimate_yield()).items()
        return _create_zip_response("drupe-tables", entries, workspace.temporary_directory)

    @router.get("/counts.csv")
    def download_count_table() -> Response:
        headers = _create_attachment_headers("drupe-counts.csv")
        return Response(encode_count_table(files), headers=headers, media_type="text/csv")

    @router.get("/labels.zip")
    def download_labeled_dataset() -> Response:
        detector = models.try_load_detector(workspace.read_settings().model_name)
        entries = encode_labeled_dataset(files, detector.classes if detector else [])
        return _create_zip_response("drupe-labels", entries, workspace.temporary_directory)

    return router


def _create_attachment_headers(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{filename}"'}


def _create_zip_response(name: str, entries: Iterable[tuple[str, bytes]], temporary_directory: Path) -> Response:
    """Write the archive to disk first, so that memory is bounded and an error precedes the response's status."""
    archive = TemporaryFile(dir=temporary_directory)  # noqa: SIM115
    write_zip_archive(archive, name, entries)
    headers = _create_attachment_headers(f"{name}.zip") | {"Content-Length": str(archive.tell())}
    archive.seek(0)
    chunks = iter(partial(archive.read, MEGABYTE), b"")
    return StreamingResponse(
        chunks, headers=headers, media_type="application/zip", background=BackgroundTask(archive.close)
    )
