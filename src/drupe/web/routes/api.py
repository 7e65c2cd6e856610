"""The public HTTP API. It responds with the commands' JSON documents, and stores nothing."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from http import HTTPStatus
from pathlib import PurePath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, File, Form, Response, UploadFile
from pydantic import BaseModel

import drupe
from drupe.camera.filename_timestamps import parse_filename_timestamp, validate_frame_pair
from drupe.camera.frame import MAX_SKEW_SECONDS
from drupe.counting.batch import count_image
from drupe.detection.runtime import list_installed_runtimes
from drupe.i18n import Language, replace_text
from drupe.io.atomic import encode_json
from drupe.picking.config import LocatorConfig
from drupe.picking.locator import locate
from drupe.report.count_results import serialize_file_count
from drupe.report.survey_results import serialize_survey
from drupe.survey.estimation import estimate
from drupe.web.form_parsing import parse_fruit_weights
from drupe.web.limits import MAX_CONCURRENT_REQUESTS, MEGABYTE, get_max_body_bytes
from drupe.web.routes.api_uploads import create_upload_directory, open_uploaded_image
from drupe.web.schemas import DetectResponse, ErrorResponse, EstimateResponse, HealthResponse, LocateResponse
from drupe.web.workspace.model_registry import ModelRegistry


def _declare_optional_field(name: str, description: str, **constraints: Any) -> Any:
    """Without a blank example, Swagger UI prefills an optional field, for example with a confidence of 1."""
    return Form(alias=name, description=description, examples=[""], **constraints)


ModelName = Annotated[
    str, Form(alias="fruit", description="A bundled fruit or a custom model, as health lists.", examples=["litchi"])
]
ConfidenceThreshold = Annotated[
    float | None, _declare_optional_field("confidence", "A confidence threshold in place of the model's.", gt=0, le=1)
]


def create_api_router(models: ModelRegistry, executor: Executor) -> APIRouter:
    """Create the routes under `/api`. Their computation and JSON encoding run in `executor`."""
    router = APIRouter(prefix="/api")

    async def run_job(job: Callable[[], object]) -> Response:
        def create_response() -> Response:
            result = job()
            if isinstance(result, Response):
                return result
            return Response(encode_json(result, indent=None), media_type="application/json")

        return await asyncio.wrap_future(executor.submit(create_response))

    @router.get("/health", operation_id="health", name="health")
    async def get_health() -> HealthResponse:
        """The server's status and its models. It responds even when the request queue is full."""
        runtime = list_installed_runtimes()[0]
        return HealthResponse(version=drupe.__version__, runtime=runtime, models=models.list_model_names())

    @router.post("/detect", **_describe_operation("detect", DetectResponse))
    async def detect_fruit(
        image: Annotated[UploadFile, File(alias="photo", description="JPEG, HEIC, AVIF, PNG, WebP, TIFF or BMP.")],
        model_name: ModelName,
        confidence_threshold: ConfidenceThreshold = None,
        ripeness_limits: Annotated[
            str | None,
            _declare_optional_field("ripeness_limits", "TURNING,RIPE: the color index, 0 to 100, of each stage."),
        ] = None,
        region: Annotated[
            str | None,
            _declare_optional_field("region", "L,T,R,B in fractions of the image, or a polygon's x,y points."),
        ] = None,
    ) -> Response:
        """The detections in an image, as `drupe count` writes them to `boxes/NAME.json`."""

        def run_detection() -> object:
            detector = models.load_detector(model_name)
            detector = detector.copy_with_ripeness_limits(ripeness_limits) if ripeness_limits else detector
            detector = detector.copy_with_region(region) if region else detector
            file_count = count_image(detector, open_uploaded_image(image), confidence_threshold)
            return serialize_file_count(file_count, detector.classes)

        return await run_job(run_detection)

    @router.post("/locate", **_describe_operation("locate", LocateResponse))
    async def locate_fruit(
        color: Annotated[UploadFile, File(alias="color", description="The color image.")],
        depth: Annotated[
            UploadFile, File(alias="depth", description="The depth image, aligned to it: 16-bit PNG, TIFF or .npy.")
        ],
        intrinsics: Annotated[
            UploadFile, File(alias="intrinsics", description="The color camera's: JSON, or a ROS camera_info YAML.")
        ],
        model_name: ModelName,
        transform: Annotated[
            UploadFile | None, File(alias="transform", description="From the camera frame to the robot frame.")
        ] = None,
        depth_unit: Annotated[
            str | None, _declare_optional_field("depth_unit", "mm, cm, m, or meters per unit.")
        ] = None,
        reach_m: Annotated[
            str | None, _declare_optional_field("reach", "Meters: FAR, or NEAR,FAR, or two corners of a box.")
        ] = None,
        diameter_range_mm: Annotated[
            str | None, _declare_optional_field("size_mm", "MIN,MAX: pick only these diameters.")
        ] = None,
        mass_coefficients: Annotated[
            str | None, _declare_optional_field("mass", "K,A,B: grams are K × length^A × width^B, in cm.")
        ] = None,
        confidence_threshold: ConfidenceThreshold = None,
        color_seconds: Annotated[
            float | None, _declare_optional_field("seconds", "The color image's timestamp.")
        ] = None,
        depth_seconds: Annotated[
            float | None, _declare_optional_field("depth_seconds", "The depth image's timestamp.")
        ] = None,
        max_skew_ms: Annotated[
            float, Form(alias="max_skew_ms", description="The maximum difference between the timestamps.")
        ] = MAX_SKEW_SECONDS * 1000,
        stages: Annotated[
            str | None, _declare_optional_field("ripeness", "Pick only these stages, such as ripe,turning.")
        ] = None,
        gripper_radius_mm: Annotated[
            float, Form(alias="gripper_radius_mm", description="The radius that the approach must keep clear.")
        ] = LocatorConfig.gripper_radius_mm,
        has_cut_points: Annotated[
            bool, Form(alias="cut_points", description="Find where to cut the stalk of each litchi bunch.")
        ] = True,
    ) -> Response:
        """Each fruit's center and size in 3-D, in picking order, as `drupe locate --json` prints them."""

        def run_localization() -> object:
            timestamps = color_seconds, depth_seconds
            if color_seconds is None:
                timestamps = _parse_upload_timestamps(color, depth)
            with create_upload_directory() as directory:
                return locate(
                    models.load_detector(model_name),
                    directory.save_upload(color, "color"),
                    directory.save_upload(depth, "depth"),
                    directory.save_upload(intrinsics, "intrinsics"),
                    transform=directory.save_upload(transform, "transform") if transform else None,
                    depth_unit=depth_unit,
                    reach=reach_m,
                    size_mm=diameter_range_mm,
                    mass=mass_coefficients,
                    confidence=confidence_threshold,
                    seconds=timestamps[0],
                    depth_seconds=timestamps[1],
                    max_skew_seconds=max_skew_ms / 1000,
                    ripeness=stages,
                    gripper_radius_mm=gripper_radius_mm,
                    cut_points=has_cut_points,
                ).to_dict()

        return await run_job(run_localization)

    @router.post("/estimate", **_describe_operation("estimate", EstimateResponse))
    async def estimate_yield(
        survey_table: Annotated[
            UploadFile, File(alias="table", description="A survey in CSV or xlsx, with `tree`, `seen` and `counted`.")
        ],
        tree_count: Annotated[
            int | None, _declare_optional_field("trees", "Bearing trees in each block.", ge=1, le=10**9)
        ] = None,
        block_table: Annotated[
            UploadFile | None, File(alias="blocks", description="Each block's trees, area_ha and fruit_grams.")
        ] = None,
        fruit_weights_g: Annotated[
            list[str] | None, Form(alias="fruit_grams", description="One for each weighed fruit.", examples=[[]])
        ] = None,
        area_ha: Annotated[float | None, _declare_optional_field("area_ha", "Hectares in each block.")] = None,
        views_per_tree: Annotated[int | None, _declare_optional_field("views", "Views of each tree.", ge=1)] = None,
        borrow_factor: Annotated[
            bool,
            Form(alias="borrow_factor", description="Let a block or date with no hand counts use another's factor."),
        ] = False,
        drop_percent: Annotated[
            float, Form(alias="drop_percent", description="Fruit expected to fall before harvest.")
        ] = 0,
        growth_percent: Annotated[
            float, Form(alias="growth_percent", description="Weight expected to be gained before harvest.")
        ] = 0,
        crop: Annotated[str | None, _declare_optional_field("crop", "The crop's name.", max_length=200)] = None,
        date_order: Annotated[
            str | None, _declare_optional_field("date_order", "dmy, mdy or ymd, for ambiguous dates.")
        ] = None,
        size_file: Annotated[
            UploadFile | None, File(alias="sizes", description="A table of fruit sizes, or responses of `locate`.")
        ] = None,
        grades: Annotated[
            list[str] | None, Form(alias="grades", description="Lower limits, such as Large=75mm.", examples=[[]])
        ] = None,
        carton_kg: Annotated[float | None, _declare_optional_field("carton_kg", "A carton's net weight.")] = None,
        tagged_table: Annotated[
            UploadFile | None, File(alias="tagged", description="Tagged fruit's diameters on several dates.")
        ] = None,
        harvest_date: Annotated[
            str | None, _declare_optional_field("harvest_date", "The date to project their growth to.")
        ] = None,
        actual_kg: Annotated[float | None, _declare_optional_field("actual_kg", "The packhouse's total.")] = None,
        response_format: Annotated[
            Literal["json", "html"], Form(alias="format", description="`html` responds with the printable report.")
        ] = "json",
        farm_name: Annotated[
            str | None, _declare_optional_field("farm", "The report's farm name.", max_length=200)
        ] = None,
        language: Annotated[Language, Form(alias="language", description="The report's language.")] = "en",
    ) -> Response:
        """Each block's yield with 95 % confidence intervals, as `drupe estimate --json` prints it."""

        def run_estimation() -> object:
            with create_upload_directory() as directory:
                survey = estimate(
                    directory.save_upload(survey_table, "table"),
                    tree_count,
                    blocks=directory.save_upload(block_table, "blocks") if block_table else None,
                    fruit_grams=parse_fruit_weights(" ".join(fruit_weights_g or ())),
                    area_ha=area_ha,
                    views=views_per_tree,
                    borrow_factor=borrow_factor,
                    drop_percent=drop_percent,
                    growth_percent=growth_percent,
                    crop=crop,
                    date_order=date_order,
                    sizes=directory.save_upload(size_file, "sizes") if size_file else None,
                    grades=grades or (),
                    carton_kg=carton_kg,
                    tagged=directory.save_upload(tagged_table, "tagged") if tagged_table else None,
                    harvest_date=harvest_date,
                    actual_kg=actual_kg,
                    # A client's table must not make the server read local files. With no photo, no model is loaded.
                    open_photos=False,
                )
            survey = replace(survey, notes=[replace_text(note, directory.path_prefix, "") for note in survey.notes])
            if response_format == "json":
                return serialize_survey(survey)
            from drupe.report.survey_html import render_survey_report

            return Response(render_survey_report(survey, None, farm_name or "", language), media_type="text/html")

        return await run_job(run_estimation)

    return router


def _describe_operation(name: str, response_model: type[BaseModel]) -> dict[str, Any]:
    """Return the route decorator's OpenAPI arguments for `/api/<name>`."""
    max_megabytes = get_max_body_bytes(f"/api/{name}") // MEGABYTE
    error_descriptions = {
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE: f"The request is larger than {max_megabytes} MB.",
        HTTPStatus.UNPROCESSABLE_ENTITY: "The input is invalid.",
        HTTPStatus.SERVICE_UNAVAILABLE: (
            f"{MAX_CONCURRENT_REQUESTS} requests are in progress. `Retry-After` says when to try again."
        ),
    }
    responses = {
        status.value: {"model": ErrorResponse, "description": description}
        for status, description in error_descriptions.items()
    }
    return {"operation_id": name, "name": name, "response_model": response_model, "responses": responses}


def _parse_upload_timestamps(color: UploadFile, depth: UploadFile) -> tuple[float | None, float | None]:
    """Read the timestamps from the file names, as `drupe locate` does."""
    color_name, depth_name = PurePath(color.filename or ""), PurePath(depth.filename or "")
    validate_frame_pair(color_name, depth_name)
    return parse_filename_timestamp(color_name), parse_filename_timestamp(depth_name)
