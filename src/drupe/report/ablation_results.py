"""The results of an ablation table as Markdown, CSV and training curves."""

from itertools import zip_longest

from drupe.ablation.paper_tables import AblationRow
from drupe.ablation.results import SCORE_KEYS, TableResult
from drupe.ablation.verdicts import evaluate_claims
from drupe.io.csv_writer import encode_csv
from drupe.io.output_directory import OutputDirectory
from drupe.visualization.figures import encode_png
from drupe.visualization.result_plots.ablation import plot_ablation_curves

_TITLE_AND_DECIMALS_BY_KEY = {
    "ap50": ("AP50", 3),
    "ap50_95": ("AP50-95", 3),
    "ap50_confident": ("AP50 from 0.5", 3),
    "precision": ("precision", 3),
    "recall": ("recall", 3),
    "f1": ("F1", 3),
    "loss": ("training loss", 3),
    "ms": ("ms", 0),
    "size_mib": ("MiB", 1),
}
_VERDICT_RULE = (
    "A claim is confirmed if the measured gain exceeds seed noise in the paper's direction. Otherwise it is refuted if "
    "the measured gain differs from the paper's by more than seed noise. Verdicts hold for this data and budget."
)


def write_ablation_table(output_directory: OutputDirectory, result: TableResult) -> None:
    """Write `<name>.csv`, `<name>.md` and `<name>.png`."""
    records = build_run_records(result)
    rows = (list(record.values()) for record in records)
    output_directory.write(f"{result.name}.csv", encode_csv([list(records[0]), *rows]))
    output_directory.write(f"{result.name}.md", format_markdown(result).encode())
    output_directory.write(f"{result.name}.png", encode_png(plot_ablation_curves(result)))


def build_run_records(result: TableResult) -> list[dict[str, object]]:
    """Return a record for each row and seed, with the columns of the CSV file."""
    return [
        {"row": row.name, "seed": seed, **run.to_dict(), **_get_published_values(result, row)}
        for row in result.table.rows
        for seed, run in enumerate(result.runs_by_row[row.name])
    ]


def build_summary_cells(result: TableResult, emphasis: str = "") -> list[list[str]]:
    """Return a header and each row's means over the seeds. `emphasis` surrounds AP50 gains above the seed noise."""
    seed_noise = result.compute_seed_noise()
    baseline_ap50 = result.compute_mean_scores(result.table.rows[0].name)["ap50"]
    titles = [_TITLE_AND_DECIMALS_BY_KEY[key][0] for key in SCORE_KEYS]
    lines = [["Row", "AP50 gain", *titles, *_get_published_titles(result)]]
    for row in result.table.rows:
        means = result.compute_mean_scores(row.name)
        gain = means["ap50"] - baseline_ap50
        marker = emphasis if seed_noise is not None and abs(gain) > seed_noise else ""
        scores = (f"{mean:.{_TITLE_AND_DECIMALS_BY_KEY[key][1]}f}" for key, mean in means.items())
        published = ("" if value is None else str(value) for value in _get_published_values(result, row).values())
        lines.append([row.name, f"{marker}{gain:+.3f}{marker}", *scores, *published])
    return lines


def format_markdown(result: TableResult) -> str:
    """Return the table of means, beside the paper's values, and the verdicts on its claims, as a Markdown document."""
    table = _format_table(*build_summary_cells(result, emphasis="**"))
    seed_noise = result.compute_seed_noise()
    noise_note = (
        "With one seed, no gain can be told from noise."
        if seed_noise is None
        else f"Gains over the first row are bold where they exceed seed noise, {seed_noise:.3f} (two standard errors)."
    )
    paper_note = "The paper's figures are for its own data and hardware.\n" if result.table.published_columns else ""
    return (
        f"# {result.table.title}\n\n{result.description}\n{noise_note}\n{paper_note}\n{table}{_format_verdicts(result)}"
    )


def _format_verdicts(result: TableResult) -> str:
    rows = [
        [
            f"the gain of {claim.row_name} over {claim.reference_name}",
            f"{claim.published_gain:+.4f}",
            f"{claim.measured_gain:+.3f}",
            claim.verdict,
        ]
        for claim in evaluate_claims(result)
    ]
    if not rows:
        return ""
    table = _format_table(["Claim", "paper's AP50 gain", "measured", "verdict"], *rows)
    return f"\n## Verdicts\n\n{_VERDICT_RULE}\n\n{table}"


def _format_table(header: list[str], *rows: list[str]) -> str:
    alignments = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, alignments, *rows))


def _get_published_values(result: TableResult, row: AblationRow) -> dict[str, float | None]:
    """Return the paper's values by column title. They are None for a row that is not the paper's."""
    return dict(zip_longest(_get_published_titles(result), row.published_values))


def _get_published_titles(result: TableResult) -> list[str]:
    return [f"paper's {column}" for column in result.table.published_columns]
