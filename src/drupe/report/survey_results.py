"""A survey's results as JSON, CSV and GeoJSON."""

from typing import Any

import numpy as np

from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.io.atomic import encode_json
from drupe.io.csv_writer import encode_csv
from drupe.report.survey_text import format_advice, list_assumptions
from drupe.survey.estimation import Survey
from drupe.survey.growth import GrowthForecast
from drupe.survey.size_distribution import PERCENTILES, GradeEstimate, SizeDistribution
from drupe.survey.tree_yields import TreeYield, estimate_tree_yields
from drupe.survey.uncertainty import Estimate, Proportion
from drupe.survey.yield_estimates import FORECAST_FIELDS, YieldEstimate, flatten_estimates

FORMAT_VERSION = 1

_GRADE_FIELDS = ("fraction", "fruit", "kilograms", "cartons")


def serialize_survey(survey: Survey) -> dict[str, Any]:
    """Return the document of `estimate.json`."""
    return {
        "format": FORMAT_VERSION,
        "assumptions": " ".join(list_assumptions(survey)),
        "farm": _serialize_total(survey.farm),
        "crops": list(map(_serialize_total, survey.crops)),
        "blocks": list(map(_serialize_block, survey.blocks)),
        "trees": list(map(_serialize_tree, estimate_tree_yields(survey))),
        "left_out": survey.left_out,
        "notes": survey.notes,
    }


def encode_survey_files(survey: Survey) -> dict[str, bytes]:
    """Return the contents of the JSON, CSV and GeoJSON files, by file name."""
    document = serialize_survey(survey)
    features, tree_rows = [], []
    for entry in document["trees"]:
        stages = entry["ripeness"] or {}
        row = {key: value for key, value in entry.items() if key != "ripeness"}
        for stage in RIPENESS_STAGES:
            row.update(
                zip(
                    (stage, f"{stage}_low", f"{stage}_high"),
                    stages[stage].values() if stages else [None] * 3,
                    strict=True,
                )
            )
        tree_rows.append(row)
        properties = dict(row)
        position = properties.pop("longitude"), properties.pop("latitude")
        geometry = None if position[0] is None else {"type": "Point", "coordinates": position}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    tables = {
        "blocks.csv": [result.to_row() for result in (*survey.blocks, survey.farm)],
        "trees.csv": tree_rows,
        "dates.csv": [result.to_row() for block in survey.blocks for result in block.dates],
        "grades.csv": [
            {"block": block.name, **_describe_grade(grade)}
            | flatten_estimates({name: getattr(grade, name) for name in _GRADE_FIELDS})
            for block in survey.blocks
            for grade in (block.sizes.grades if block.sizes else ())
        ],
    }
    return {
        "estimate.json": encode_json(document),
        **{
            name: encode_csv([list(rows[0]), *(list(row.values()) for row in rows)])
            for name, rows in tables.items()
            if rows
        },
        "trees.geojson": encode_json({"type": "FeatureCollection", "features": features}, indent=None),
    }


def _serialize_yield(result: YieldEstimate) -> dict[str, Any]:
    main_estimate = result.kilograms or result.fruit or result.visible_fruit
    return {
        "name": result.name,
        "crop": result.crop or None,
        "date": result.date and result.date.isoformat(),
        **result.describe_sample(),
        "visible_fruit": _serialize_estimate(result.visible_fruit),
        "fruit": _serialize_estimate(result.fruit),
        "kilograms": _serialize_estimate(result.kilograms),
        "measure": result.measure,
        "calibrated": _serialize_estimate(result.calibrated),
        "hand_only": _serialize_estimate(result.hand_only),
        "factor": _serialize_estimate(result.factor),
        "notes": result.notes,
        "tonnes_per_ha": _serialize_estimate(result.tonnes_per_ha),
        "ripeness": _serialize_ripeness(result.ripeness),
        "error_shares": main_estimate.compute_variance_fractions() if main_estimate else {},
        "advice": format_advice(result),
    }


def _serialize_total(result: YieldEstimate) -> dict[str, Any]:
    return {
        **_serialize_yield(result),
        **{name: _serialize_estimate(getattr(result, name)) for name in FORECAST_FIELDS},
        "actual_kg": result.actual_kg,
        "forecast_error_percent": result.forecast_error_percent,
    }


def _serialize_block(block: YieldEstimate) -> dict[str, Any]:
    return {
        "block": block.name,
        **_serialize_total(block),
        "dates": list(map(_serialize_yield, block.dates)),
        "drop_percent": float(block.drop_percent),
        "growth_percent": float(block.growth_percent),
        "growth": block.growth and _serialize_growth(block.growth),
        "sizes": block.sizes and _serialize_sizes(block.sizes),
    }


def _serialize_growth(growth: GrowthForecast) -> dict[str, Any]:
    return {
        "harvest_date": growth.harvest_date.isoformat(),
        "last_date": growth.last_date.isoformat(),
        "tagged_fruit": len(growth.last_diameters_mm),
        "last_diameter_mm": float(np.mean(growth.last_diameters_mm)),
        "diameter_mm": growth.diameter_mm.to_dict(),
        "mass_ratio": growth.mass_ratio.to_dict(),
    }


def _serialize_sizes(sizes: SizeDistribution) -> dict[str, Any]:
    counts, edges = sizes.compute_histogram()
    return {
        "unit": sizes.unit,
        "measured_fruit": len(sizes.values),
        "mean": sizes.mean.to_dict(),
        "percentiles": dict(zip(map(str, PERCENTILES), np.percentile(sizes.values, PERCENTILES).tolist(), strict=True)),
        "histogram": {"counts": counts, "edges": edges},
        "grades": [
            _describe_grade(grade) | {name: _serialize_estimate(getattr(grade, name)) for name in _GRADE_FIELDS}
            for grade in sizes.grades
        ],
    }


def _describe_grade(estimate: GradeEstimate) -> dict[str, object]:
    grade = estimate.grade
    return {"grade": grade.name, "unit": grade.unit, "min": float(grade.minimum), "max": grade.maximum}


def _serialize_estimate(estimate: Estimate | None) -> dict[str, float] | None:
    return estimate.to_dict() if estimate else None


def _serialize_ripeness(fractions: dict[str, Proportion] | None) -> dict[str, dict[str, float]] | None:
    return {stage: fraction.to_dict() for stage, fraction in fractions.items()} if fractions else None


def _serialize_tree(result: TreeYield) -> dict[str, Any]:
    tree = result.tree
    latitude, longitude = tree.position or (None, None)
    return tree.name._asdict() | {
        "seen": tree.visible_count,
        "counted": tree.manual_count,
        "harvested_kg": tree.harvested_kg,
        "left_out": tree.error,
        "latitude": latitude,
        "longitude": longitude,
        "date": tree.date and tree.date.isoformat(),
        "crop": result.crop or None,
        "fruit": result.fruit,
        "kilograms": result.kilograms,
        "ripeness": _serialize_ripeness(result.ripeness),
    }
