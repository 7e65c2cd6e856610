"""A survey's report, as one self-contained, printable HTML page."""

import base64
from collections.abc import Callable
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import sample_evenly
from drupe.detection.detector import Detector
from drupe.i18n import Language, Message, translate
from drupe.media.encoding import encode_jpeg
from drupe.media.file_discovery import has_image_suffix
from drupe.media.pyramid import ImagePyramid
from drupe.report import survey_text
from drupe.report.survey_tables import create_tables
from drupe.survey.estimation import Survey
from drupe.survey.trees import Tree
from drupe.survey.yield_estimates import YieldEstimate, sum_block_yields
from drupe.visualization.detections import draw_overlay
from drupe.visualization.figures import disable_math_text, encode_svg
from drupe.visualization.survey_plots import MAX_PANELS, plot_calibration, plot_sizes, plot_tree_maps

_MAX_VECTOR_POINTS = 500  # a larger series is rasterized, which bounds the page's size
_THUMBNAIL_COUNT = 12
_THUMBNAIL_WIDTH_PX = 560


def render_survey_report(
    survey: Survey,
    detector: Detector | None,
    title: str,
    language: Language = "en",
    get_detections: Callable[[Path], Detections] | None = None,
) -> bytes:
    """Render the report as UTF-8.

    Args:
        survey: The estimates.
        detector: The survey's detector. Views that have neither it nor their own get no thumbnail.
        title: The farm's name.
        language: The language of the page.
        get_detections: Returns the stored detections of an image, which is otherwise counted again.
    """

    def translate_template(template: str, /, **parameters: Any) -> str:
        return translate(Message(template, **parameters), language)

    source = resources.files(__package__).joinpath("survey_report.html").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["translate"] = lambda text: translate(text, language)
    page = environment.from_string(source).render(
        _=translate_template,
        title=title,
        language=language,
        today=date.today().isoformat(),
        survey=survey,
        text=survey_text,
        facts=_list_facts(survey, title),
        headlines=_list_headlines(survey),
        tables=create_tables(survey),
        max_panels=MAX_PANELS,
        size_charts=list(map(_encode_figure_uri, plot_sizes(survey, language))),
        calibrations=list(map(_encode_figure_uri, plot_calibration(survey, language))),
        tree_maps=list(map(_encode_figure_uri, plot_tree_maps(survey, language))),
        thumbnails=_create_thumbnails(survey.latest_trees, detector, get_detections),
    )
    return page.encode(errors="backslashreplace")


def _list_facts(survey: Survey, farm_name: str) -> list[tuple[str, list[str]]]:
    """Return the label and the values of each line below the heading."""
    farm, not_given = survey.farm, Message("not given")
    dates = sorted({str(tree.date) for tree in survey.trees if tree.date})
    harvest_dates = sorted({str(block.growth.harvest_date) for block in survey.blocks if block.growth})
    grams = [
        survey_text.format_size(survey_text.format_estimate_parts(total.fruit_grams)[0], "g")
        for total in survey.crops
        if total.fruit_grams
    ]
    if len(survey.crops) > 1 or not grams:
        grams = [Message("see each block")] if any(block.fruit_grams for block in survey.blocks) else []
    facts: list[tuple[str, list[str]]] = [
        (Message("Farm"), [farm_name or not_given]),
        (Message("Crop"), [crop or not_given for crop in survey.blocks_by_crop]),
        (Message("Surveyed"), dates or [not_given]),
        (Message("Harvest"), harvest_dates),
        (Message("Hectares"), [f"{farm.area_ha:,.6g}" if farm.area_ha else not_given]),
        (Message("Bearing trees"), [f"{farm.tree_count:,}"]),
        (Message("Mean fruit weight"), [*grams] or [not_given]),
    ]
    return [fact for fact in facts if fact[1]]


def _list_headlines(survey: Survey) -> list[tuple[str, YieldEstimate]]:
    """Return each crop's heading and totals, followed by those of its blocks with tonnes if only some have them."""
    headlines: list[tuple[str, YieldEstimate]] = []
    for total, blocks in zip(survey.crops, survey.blocks_by_crop.values(), strict=True):
        heading = (total.crop or Message("Other blocks")) if len(survey.blocks_by_crop) > 1 else ""
        partial_blocks = [block for block in blocks if block.kilograms] or [block for block in blocks if block.fruit]
        is_partial = 0 < len(partial_blocks) < len(blocks)
        if total.fruit or not is_partial:
            headlines.append((heading, total))
        if is_partial:
            names = ", ".join(block.name for block in partial_blocks)
            headlines.append((Message("Only these blocks: {names}", names=names), sum_block_yields(partial_blocks)))
    return headlines


def _encode_data_uri(image_subtype: str, content: bytes) -> str:
    return f"data:image/{image_subtype};base64,{base64.b64encode(content).decode()}"


@disable_math_text
def _encode_figure_uri(figure: Figure) -> str:
    for axes in figure.axes:
        for line in axes.lines:
            line.set_rasterized(np.size(line.get_xdata()) > _MAX_VECTOR_POINTS)
        for markers in axes.collections:
            markers.set_rasterized(markers.get_rasterized() or np.shape(markers.get_offsets())[0] > _MAX_VECTOR_POINTS)
    return _encode_data_uri("svg+xml", encode_svg(figure))


def _create_thumbnails(
    trees: list[Tree], default_detector: Detector | None, get_detections: Callable[[Path], Detections] | None
) -> list[tuple[str, Message]]:
    """Return the data URI and caption of an even sample of the views, from the lowest count to the highest."""
    views = [
        (view.visible_count or 0, str(tree.name), view.file, detector)
        for tree in trees
        for view in tree.views
        if not tree.error and view.file and view.is_model_count and has_image_suffix(view.file)
        if (detector := view.detector or default_detector)
    ]
    views.sort(key=lambda view: view[:3])
    thumbnails = []
    for visible_count, tree_name, path, detector in sample_evenly(views[:-1], _THUMBNAIL_COUNT - 1) + views[-1:]:
        pyramid = ImagePyramid(path)
        overlay = draw_overlay(
            pyramid, get_detections(path) if get_detections else detector.detect(pyramid, ripeness=True), detector
        )
        scale = _THUMBNAIL_WIDTH_PX / overlay.shape[1]
        thumbnail = np.asarray(cv2.resize(overlay, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)
        caption = Message("{tree}: {count:.0f} seen", tree=tree_name, count=visible_count)
        thumbnails.append((_encode_data_uri("jpeg", encode_jpeg(thumbnail, is_overlay=True, quality=80)), caption))
    return thumbnails
