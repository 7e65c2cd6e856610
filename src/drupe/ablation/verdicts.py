"""Verdicts on the accuracy claims of a paper's table, from the measured gains and the seed noise."""

import math
from dataclasses import dataclass
from typing import Literal

from drupe.ablation.results import TableResult

Verdict = Literal["confirmed", "refuted", "too small to tell"]

_PUBLISHED_AP50_COLUMN = "mAP %"


@dataclass(frozen=True)
class ClaimResult:
    """A paper's claim that one row has a higher or lower AP50 than another, and its verdict.

    Attributes:
        row_name: The row that the claim is about.
        reference_name: The row that it is compared with.
        published_gain: The paper's difference in AP50, as a fraction.
        measured_gain: The difference of the rows' mean AP50.
        verdict: The result of `decide_verdict`.
    """

    row_name: str
    reference_name: str
    published_gain: float
    measured_gain: float
    verdict: Verdict


def decide_verdict(published_gain: float, measured_gain: float, seed_noise: float) -> Verdict:
    """Judge a claim by the interval `measured_gain` ± `seed_noise`.

    The claim is confirmed if the whole interval has the sign of `published_gain`, even if the measured gain is the
    smaller one. Otherwise it is refuted if the interval excludes `published_gain`.
    """
    if measured_gain * math.copysign(1, published_gain) > seed_noise:
        return "confirmed"
    return "refuted" if abs(measured_gain - published_gain) > seed_noise else "too small to tell"


def evaluate_claims(result: TableResult) -> list[ClaimResult]:
    """Compare each of the paper's rows with its first, and the paper's best row with the best measured other row.

    Rows without published values make no claim. With a single seed, the result is empty.
    """
    seed_noise, columns = result.compute_seed_noise(), result.table.published_columns
    published_ap50 = {
        row.name: row.published_values[columns.index(_PUBLISHED_AP50_COLUMN)] / 100
        for row in result.table.rows
        if row.published_values
    }
    if seed_noise is None or len(published_ap50) < 2:
        return []
    measured_ap50 = {name: result.compute_mean_scores(name)["ap50"] for name in published_ap50}
    baseline_name, *variant_names = published_ap50
    name_pairs = [(name, baseline_name) for name in variant_names]
    best_name = max(published_ap50, key=published_ap50.__getitem__)
    rival_name = max((name for name in published_ap50 if name != best_name), key=measured_ap50.__getitem__)
    if baseline_name not in (best_name, rival_name):
        name_pairs.append((best_name, rival_name))
    claims = []
    for name, reference_name in name_pairs:
        published_gain, measured_gain = (ap50[name] - ap50[reference_name] for ap50 in (published_ap50, measured_ap50))
        verdict = decide_verdict(published_gain, measured_gain, seed_noise)
        claims.append(ClaimResult(name, reference_name, published_gain, measured_gain, verdict))
    return claims
