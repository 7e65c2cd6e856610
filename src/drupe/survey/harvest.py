"""From a block's measured crop to its forecast at harvest: drop, growth and size grades."""

import datetime
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.survey.blocks import Block
from drupe.survey.growth import TaggedFruit, forecast_growth
from drupe.survey.records import DEFAULT_BLOCK
from drupe.survey.size_distribution import MIN_SIZED_FRUIT, SizeSample
from drupe.survey.size_samples import SizedFruit
from drupe.survey.uncertainty import Estimate
from drupe.survey.yield_estimates import YieldEstimate

_MAX_SAMPLING_DAYS = 3  # sizes that are older than the latest by more than this belong to an earlier sample


@dataclass(frozen=True)
class HarvestAdjustment:
    """The expected loss of fruit and gain in weight between the survey and the harvest."""

    drop_percent: float = 0
    growth_percent: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.drop_percent < 100:
            raise UsageError(f"drop must be from 0 to under 100 percent, got {self.drop_percent}")
        if not -100 < self.growth_percent < 1e12:
            raise UsageError(f"growth must be above -100 percent, got {self.growth_percent}")


@dataclass(frozen=True)
class FruitMeasurements:
    """Measurements of single fruit. Those that name no block apply to every block."""

    sizes: Sequence[SizedFruit] = field(default_factory=list)
    tagged: Sequence[TaggedFruit] = field(default_factory=list)
    harvest_date: datetime.date | None = None

    def __post_init__(self) -> None:
        if bool(self.tagged) != bool(self.harvest_date):
            raise UsageError("growth to the harvest needs both --tagged and --harvest-date")


class _BlockItem(Protocol):
    @property
    def block(self) -> str: ...


def group_by_block[Item: _BlockItem](
    items: Sequence[Item], blocks: Mapping[str, Block], name: str
) -> dict[str, list[Item]]:
    """Return the items of each block. `blocks` is keyed by `normalize_label`, and `name` is the items' in errors."""
    groups = defaultdict(list)
    for item in items:
        groups[item.block].append(item)
    if "" in groups or (len(groups) == 1 and list(blocks) == [DEFAULT_BLOCK]):
        if len({block.crop for block in blocks.values()}) > 1:
            raise DrupeError(f"the blocks grow different crops, so the {name} must name their block")
        return {key: list(items) for key in blocks}
    if unknown_keys := groups.keys() - blocks.keys():
        raise DrupeError(f"the {name} name the block {min(unknown_keys)!r}, which is not in the survey")
    return groups


def create_size_sample(fruits: Sequence[SizedFruit], block: Block) -> SizeSample | None:
    """Return the sample of the latest date's fruit, or None if there are none."""
    if not fruits:
        return None
    name = f"sizes of block {block.name}" if fruits[0].block else "sizes"
    if last_date := max((fruit.date for fruit in fruits if fruit.date), default=None):
        fruits = [fruit for fruit in fruits if fruit.date and (last_date - fruit.date).days <= _MAX_SAMPLING_DAYS]
    if len(fruits) < MIN_SIZED_FRUIT:
        raise DrupeError(f"{name}: a distribution needs at least {MIN_SIZED_FRUIT} fruit, got {len(fruits)}")
    return SizeSample(fruits, name)


def forecast_harvest(
    result: YieldEstimate,
    block: Block,
    adjustment: HarvestAdjustment,
    sample: SizeSample | None,
    tagged: Sequence[TaggedFruit],
    harvest_date: datetime.date | None,
) -> YieldEstimate:
    """Apply drop and growth to `result`, and divide it into grades.

    Args:
        result: The block's estimate on its latest date.
        block: Its own drop and growth take precedence over `adjustment`.
        adjustment: The default drop and growth.
        sample: The block's fruit sizes. Without one, the tagged fruit are the sample.
        tagged: The block's tagged fruit, which replace the default growth.
        harvest_date: Required with `tagged`.
    """
    adjustment = HarvestAdjustment(
        adjustment.drop_percent if block.drop_percent is None else block.drop_percent,
        adjustment.growth_percent if block.growth_percent is None else block.growth_percent,
    )
    retention, notes = 1 - adjustment.drop_percent / 100, list(result.notes)
    mass_growth = size_growth = Estimate(1 + adjustment.growth_percent / 100)
    growth = None
    if tagged and harvest_date:
        if block.growth_percent:
            raise UsageError(f"block {block.name}: give either growth_percent or tagged fruit, not both")
        name = f"tagged fruit of block {block.name}" if tagged[0].block else "tagged fruit"
        weighing_date = (block.weighing_date or result.date) if result.kilograms or block.fruit_grams else None
        growth = forecast_growth(tagged, harvest_date, weighing_date, name)
        sample = sample or SizeSample(growth.list_sized_fruit(block.name), name)
        mass_growth, adjustment = growth.mass_ratio, replace(adjustment, growth_percent=0)
        size_growth = forecast_growth(tagged, harvest_date, sample.date or result.date, name).mass_ratio
        if growth.excluded_tags:
            notes.append(
                Message(
                    "Tagged objects that did not grow, or were not measured twice lately, are left out: {tags}.",
                    tags=", ".join(growth.excluded_tags),
                )
            )
    fruit, kilograms = result.fruit and result.fruit * retention, result.kilograms and result.kilograms * retention
    kilograms, fruit_grams = (
        kilograms and kilograms * mass_growth,
        block.fruit_grams and block.fruit_grams * mass_growth,
    )
    sizes = None
    if sample:
        sizes = sample.estimate_distribution(
            block.grades, size_growth, fruit_grams, (fruit, kilograms), block.carton_kg
        )
    if sizes and not sizes.is_clustered:
        notes.append(
            Message("The ranges of sizes assume that each measured fruit was drawn at random from the whole block.")
        )
    if block.grades and not sizes:
        notes.append(Message("There are no size grades, because no fruit of this block were measured."))
    return replace(
        result,
        fruit=fruit,
        kilograms=kilograms,
        fruit_grams=fruit_grams,
        drop_percent=adjustment.drop_percent,
        growth_percent=adjustment.growth_percent,
        growth=growth,
        sizes=sizes,
        cartons=kilograms * (1 / block.carton_kg) if kilograms and block.carton_kg else None,
        carton_kg=block.carton_kg,
        actual_kg=block.actual_kg,
        notes=notes,
    )
