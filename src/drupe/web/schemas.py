"""The API's response schemas, for its OpenAPI document.

The responses come from the commands' serializers. tests/web/test_api.py checks that they have exactly these fields.
"""

from typing import Annotated

from pydantic import BaseModel, Field

FormatVersion = Annotated[int, Field(description="The version of this document's format.")]


class ErrorResponse(BaseModel):
    detail: str = Field(description="The error message.")


class HealthResponse(BaseModel):
    status: str = "ok"
    version: str = Field(description="Drupe's version.")
    runtime: str = Field(description="The default inference runtime.")
    models: list[str] = Field(description="The valid values of `fruit`.")


class Detection(BaseModel):
    xyxy: list[float] = Field(description="Left, top, right and bottom, in pixels of the EXIF-oriented image.")
    confidence: float
    class_name: str = Field(alias="class")


class DetectedFruit(Detection):
    color: str = Field(description="The mean skin color, as #rrggbb.")
    color_index: float | None = Field(description="From 0 for unripe to 100 for ripe; null if the skin has no color.")
    ripeness: str | None = Field(description="unripe, turning or ripe; null if color does not show ripeness.")


class DetectResponse(BaseModel):
    format: FormatVersion
    path: str = Field(description="The upload's file name.")
    count: int
    by_class: dict[str, int]
    width: int
    height: int
    capture_time: str | None = Field(alias="taken", description="From EXIF, in ISO 8601, by the camera's clock.")
    latitude: float | None
    longitude: float | None
    altitude_m: float | None
    warnings: list[str] = Field(description="Reasons why the count is unreliable, if any.")
    ripeness: dict[str, int] | None = Field(description="The number of fruit at each stage.")
    detections: list[DetectedFruit] = Field(alias="fruit", description="In descending order of confidence.")


class Target(Detection):
    order: int = Field(description="The position in the picking order, from 1.")
    position_m: list[float] = Field(description="The fruit's center in the camera frame: x right, y down, z forward.")
    robot_m: list[float] | None = Field(description="The center in the robot frame; null without `transform`.")
    distance_m: float = Field(description="From the camera to the center.")
    diameter_mm: float = Field(description="The longest visible axis.")
    length_mm: float
    width_mm: float
    occlusion_ratio: float = Field(alias="hidden", description="The occluded fraction of the fruit's face.")
    clearance_mm: float | None = Field(description="To the nearest other surface, at most 100; null if unknown.")
    mass_g: float | None = Field(description="Null if the fruit has no mass formula.")
    outline_xy: list[list[float]] = Field(description="The fruit's contour, in pixels.")
    ripeness: str | None = Field(description="unripe, turning or ripe; null if color does not show ripeness.")
    approach: list[float] = Field(description="The gripper's direction of travel, as a unit vector.")
    approach_status: str = Field(description="`clear`, `blocked` or `unknown`.")
    robot_approach: list[float] | None
    unknown_space: float = Field(description="The fraction of the surrounding space that the depth does not show.")
    bunch_id: int | None
    cut_point_m: list[float] | None = Field(description="Where to cut the bunch's stalk.")
    robot_cut_point_m: list[float] | None
    stalk_direction: list[float] | None
    cut_confidence: float | None
    axis: list[float] | None = Field(description="The fruit's long axis, as a unit vector.")
    stalk_end_m: list[float] | None
    stalk_source: str | None = Field(description="`detected` or `geometric`.")


class SkippedFruit(Detection):
    reason: str = Field(description="A fixed code, such as `out_of_reach`.")
    explanation: str = Field(alias="why", description="The reason as a sentence.")


class LocateResponse(BaseModel):
    format: FormatVersion
    width: int
    height: int
    depth_unit_m: float | None = Field(description="Meters per unit of the depth image.")
    targets: list[Target] = Field(description="In picking order.")
    skipped: list[SkippedFruit] = Field(description="Fruit that was detected, but must not be picked.")


class ConfidenceInterval(BaseModel):
    """A point estimate with its 95 % confidence interval."""

    estimate: float
    low: float
    high: float


class YieldEstimate(BaseModel):
    """An estimate is null if the data cannot give it."""

    name: str
    crop: str | None
    date: str | None = Field(description="The last day of the survey round, in ISO 8601.")
    tree_count: int = Field(alias="trees", description="The number of bearing trees.")
    area_ha: float | None
    photographed_count: int = Field(alias="photographed", description="The number of trees with a visible count.")
    manually_counted_count: int = Field(alias="hand_counted", description="The number of trees with a manual count.")
    method: str
    fruit: ConfidenceInterval | None
    kilograms: ConfidenceInterval | None
    tonnes_per_ha: ConfidenceInterval | None
    visible_fruit: ConfidenceInterval | None
    measure: str = Field(description="`counted` or `harvested_kg`: the unit of `calibrated`, `hand_only` and `factor`.")
    calibrated: ConfidenceInterval | None = Field(description="The total from visible counts and the factor.")
    manual_only: ConfidenceInterval | None = Field(alias="hand_only", description="The total from manual counts alone.")
    factor: ConfidenceInterval | None = Field(description="The hidden-fruit factor.")
    ripeness: dict[str, ConfidenceInterval] | None = Field(description="The fraction of visible fruit at each stage.")
    error_fractions: dict[str, float] = Field(alias="error_shares", description="The fraction of variance by source.")
    advice: str = Field(description="What to measure next to narrow the interval.")
    notes: list[str]


class HarvestForecast(YieldEstimate):
    """The latest date's figures, with drop and growth."""

    fruit_change: ConfidenceInterval | None = Field(description="The latest date less the first, paired by tree.")
    visible_fruit_change: ConfidenceInterval | None
    fruit_grams: ConfidenceInterval | None = Field(description="The mean weight of a fruit.")
    cartons: ConfidenceInterval | None
    actual_kg: float | None = Field(description="The packhouse's figure.")
    forecast_error_percent: float | None = Field(description="How far `kilograms` is above `actual_kg`.")


class GrowthForecast(BaseModel):
    harvest_date: str
    last_date: str = Field(description="The date of the last measurements.")
    tagged_fruit: int = Field(description="The number of fruit that were used.")
    last_diameter_mm: float
    diameter_mm: ConfidenceInterval = Field(description="The mean at harvest. The interval includes the model's error.")
    mass_ratio: ConfidenceInterval = Field(description="A fruit's mass at harvest over that when it was weighed.")


class GradeEstimate(BaseModel):
    grade: str
    unit: str
    minimum: float = Field(alias="min")
    maximum: float | None = Field(alias="max", description="Exclusive; null for the largest grade.")
    fraction: ConfidenceInterval = Field(description="Of the number of fruit.")
    fruit: ConfidenceInterval | None
    kilograms: ConfidenceInterval | None
    cartons: ConfidenceInterval | None


class Histogram(BaseModel):
    counts: list[int]
    edges: list[float]


class SizeDistribution(BaseModel):
    unit: str = Field(description="`mm` or `g`.")
    measured_fruit: int
    mean: ConfidenceInterval
    percentiles: dict[str, float]
    histogram: Histogram
    grades: list[GradeEstimate]


class BlockForecast(HarvestForecast):
    block: str
    dates: list[YieldEstimate] = Field(description="Each date's figures as measured; empty without a `date` column.")
    drop_percent: float
    growth_percent: float
    growth: GrowthForecast | None
    sizes: SizeDistribution | None


class TreeYield(BaseModel):
    """A sampled tree on one date, without drop or growth."""

    block: str
    row: str
    tree: str
    visible_count: float | None = Field(alias="seen")
    manual_count: float | None = Field(alias="counted")
    harvested_kg: float | None
    error: str | None = Field(alias="left_out", description="Why its views are unusable.")
    latitude: float | None
    longitude: float | None
    date: str | None
    crop: str | None
    fruit: float | None = Field(description="The manual count, or else the visible count times the factor.")
    kilograms: float | None
    ripeness: dict[str, ConfidenceInterval] | None


class EstimateResponse(BaseModel):
    format: FormatVersion
    assumptions: str
    farm: HarvestForecast = Field(description="Its estimates are null if the blocks grow different crops.")
    crops: list[HarvestForecast] = Field(description="The totals of each crop.")
    blocks: list[BlockForecast]
    trees: list[TreeYield]
    excluded: list[str] = Field(alias="left_out", description="Trees and blocks that could not be used, with reasons.")
    notes: list[str]
