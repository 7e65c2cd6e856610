"""`drupe demo`"""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from drupe.api.counting import count_files
from drupe.cli.console import print_message, print_table, report_preserved_files, show_progress
from drupe.cli.estimate import print_survey
from drupe.detection.loading import load
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.io.csv_writer import encode_csv
from drupe.io.output_directory import OutputDirectory
from drupe.media.encoding import encode_jpeg
from drupe.synthetic.canopy import draw_canopy

# The fruit count, the image size and the fruit size in pixels.
_SCENES = {"close": (12, (1024, 768), 90), "branch": (80, (1024, 768), 30), "tree": (600, (2000, 1400), 18)}
_ROW_COUNT, _TREES_PER_ROW = 10, 20
_VISIBLE_FRACTION = 0.27  # of a tree's fruit, in each of its two views
_FIRST_DATE, _LAST_DATE, _HARVEST_DATE = "2026-05-13", "2026-06-03", "2026-06-17"
_RETENTION = 0.85  # of the fruit, from the first date to the last
_GRAMS_PER_CUBIC_MM = 5.8e-4  # a fruit's mass over its cubed diameter
_HARVEST_DIAMETER_MM, _DIAMETER_STD_MM = 33, 2.5
_MASS_FRACTIONS = {_FIRST_DATE: 0.45, "2026-05-24": 0.62, _LAST_DATE: 0.78}  # of the mass at harvest


def demo(
    output_path: Annotated[Path, Option("--out", metavar="DIR", help="Where to write.")] = Path("drupe-demo"),
) -> None:
    """Draw a few litchi canopies and a block of trees, count them with the real model, and estimate the crop."""
    from drupe.api.survey import write_survey_report
    from drupe.cli.demo_picking import run_picking_demo
    from drupe.survey.estimation import estimate

    output_directory, detector = OutputDirectory(output_path), load("litchi")
    image_paths = [
        output_directory.write(f"drawn-{name}.jpg", encode_jpeg(draw_canopy("litchi", *scene)[0]))
        for name, scene in _SCENES.items()
    ]
    results = count_files(image_paths, detector, output_path, model_name="litchi")
    rows = [(result.path, scene[0], result.count) for result, scene in zip(results, _SCENES.values(), strict=True)]
    print_table(["Drawing", "Drawn", "Counted"], rows)

    run_picking_demo(output_directory, detector)

    table_path, true_total = _write_synthetic_survey(output_directory)
    sizes_path, tagged_path, mean_grams = _write_synthetic_sizes(output_directory)
    survey = estimate(
        table_path,
        _ROW_COUNT * _TREES_PER_ROW,
        detector=detector,
        crop="litchi",
        area_ha=0.1,
        sizes=sizes_path,
        grades=["Class II=28mm", "Class I=31mm", "Extra=35mm"],
        carton_kg=5,
        tagged=tagged_path,
        harvest_date=_HARVEST_DATE,
        actual_kg=true_total * mean_grams / 1000,
    )
    report_directory = write_survey_report(survey, output_path / "survey", title="Demonstration farm")
    for directory in (output_directory, results.output_directory, report_directory):
        report_preserved_files(directory)
    print_message(f"\nA drawn block that holds {true_total:,} fruit, surveyed:")
    print_survey(survey)
    print_message("\nThese trees are drawn, not photographed: they show how Drupe works, not how accurate it is.")
    print_message(f"See the overlays in {output_path / 'overlays'}, and open {output_path / 'survey' / 'report.html'}")


def _write_synthetic_survey(output_directory: OutputDirectory) -> tuple[Path, int]:
    """Write a filled-in field sheet and its images. Returns the sheet's path and the block's true fruit count."""
    from drupe.survey.blocks import Block
    from drupe.survey.sampling_plan import SamplingPlan, SheetRow, generate_sheet_rows

    rng = np.random.default_rng(0)
    row_means = np.linspace(150, 250, _ROW_COUNT)[:, None]
    first_counts = (row_means * rng.gamma(16, 1 / 16, (_ROW_COUNT, _TREES_PER_ROW))).astype(int)
    last_counts = rng.binomial(first_counts, _RETENTION)
    sheet = generate_sheet_rows(SamplingPlan(Block("A", last_counts.size), 24, 8, 0, 0), _TREES_PER_ROW, 2, rng)
    first_rows, last_rows = [], []
    with show_progress("Drawing") as update_progress:
        for index, row in enumerate(sheet):
            tree_index = (row.row or 1) - 1, row.tree - 1
            first_count, last_count = int(first_counts[tree_index]), int(last_counts[tree_index])
            image, _ = draw_canopy("litchi", rng.binomial(last_count, _VISIBLE_FRACTION), (480, 360), 18, index)
            path = output_directory.write(f"survey/row{row.row}-tree{row.tree}{row.side}.jpg", encode_jpeg(image))
            # The first date's views were counted earlier, when the fruit was mostly green.
            stage_counts = rng.multinomial(rng.binomial(first_count, _VISIBLE_FRACTION), [0.8, 0.17, 0.03]).tolist()
            first_row = row._replace(seen=sum(stage_counts), counted=first_count if row.needs_manual_count else None)
            first_rows.append([_FIRST_DATE, *first_row, *stage_counts])
            last_row = row._replace(photo=path.name, counted=last_count if row.needs_manual_count else None)
            last_rows.append([_LAST_DATE, *last_row])
            update_progress((index + 1) / len(sheet))
    table = encode_csv([["date", *SheetRow._fields, *RIPENESS_STAGES], *first_rows, *last_rows])
    return output_directory.write("survey/sheet.csv", table), int(last_counts.sum())


def _write_synthetic_sizes(output_directory: OutputDirectory) -> tuple[Path, Path, float]:
    """Write a sample of sizes and a table of tagged fruit. Returns their paths and the true mean grams at harvest."""
    rng = np.random.default_rng(0)
    harvest_mm = rng.normal(_HARVEST_DIAMETER_MM, _DIAMETER_STD_MM, 10_000)
    sampled_mm = harvest_mm[:120] * _MASS_FRACTIONS[_LAST_DATE] ** (1 / 3)
    size_rows = [
        (index // 6 + 1, f"{diameter_mm:.1f}", f"{_GRAMS_PER_CUBIC_MM * diameter_mm**3:.1f}")
        for index, diameter_mm in enumerate(sampled_mm)
    ]
    tagged_mm = np.outer(harvest_mm[-15:], np.cbrt(list(_MASS_FRACTIONS.values())))
    tagged_mm += rng.normal(0, 0.2, tagged_mm.shape)
    tagged_rows = [(tag, *diameters_mm) for tag, diameters_mm in enumerate(tagged_mm.round(1).tolist(), 1)]
    return (
        output_directory.write("survey/sizes.csv", encode_csv([("tree", "diameter_mm", "fruit_grams"), *size_rows])),
        output_directory.write("survey/tagged.csv", encode_csv([("fruit", *_MASS_FRACTIONS), *tagged_rows])),
        float(_GRAMS_PER_CUBIC_MM * np.mean(harvest_mm**3)),
    )
