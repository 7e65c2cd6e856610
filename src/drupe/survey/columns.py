"""The columns of survey and block tables, with the other headers that people give them."""

from drupe.errors import UsageError
from drupe.io.table_reader import IGNORED_COLUMN, ColumnAliases, ColumnMapping

SHEET_NAME_HEADER = "sheet"  # mapped to `block`, it takes each worksheet's name as a block


def _expand_aliases(*nouns: str) -> tuple[str, ...]:
    return tuple(f"{noun} {suffix}" for noun in nouns for suffix in ("", "id", "no", "nr", "num", "number", "name"))


BLOCK_COLUMN: ColumnAliases = {
    "block": (
        *_expand_aliases("block", "plot", "field", "parcel"),
        "地块",
        "地块号",
        "地块名称",
        "地块编号",
        "小区",
        "区块",
    )
}
TREE_COLUMN: ColumnAliases = {
    "tree": (
        *_expand_aliases("tree", "plant"),
        "树号",
        "株号",
        "树",
        "树编号",
        "样树",
        "样树号",
        "样树编号",
        "果树编号",
    )
}
_ROW_COLUMN: ColumnAliases = {"row": (*_expand_aliases("row"), "行", "行号")}
_DATE_COLUMN: ColumnAliases = {
    "date": (
        *("survey date", "count date", "sample date", "sampling date", "date surveyed", "date counted", "visit date"),
        *("date measured", "measurement date", "datum", "fecha", "日期", "调查日期", "测量日期"),
    )
}
_CROP_COLUMN: ColumnAliases = {"crop": ("fruit", "species", "fruit type", "作物", "果种", "树种")}
SURVEY_COLUMNS: ColumnAliases = {
    **BLOCK_COLUMN,
    **_ROW_COLUMN,
    **_DATE_COLUMN,
    **_CROP_COLUMN,
    "region": ("roi", "计数区域"),
    "unripe": ("green", "unripe count", "unripe fruit", "immature", "未熟", "未成熟", "青果"),
    "turning": ("turning count", "turning fruit", "half ripe", "semi ripe", "转色", "半熟"),
    "ripe": ("red", "ripe count", "ripe fruit", "mature", "成熟", "已熟"),
    "side": ("view", "direction", "aspect", "face", "侧", "侧面", "方向", "方位", "视角"),
    "photo": ("image", "file", "filename", "path", "video", "picture", "照片", "图片", "文件", "文件名", "视频"),
    "seen": (
        "visible",
        "visible fruit",
        "visible count",
        "fruit seen",
        "camera count",
        "可见数",
        "可见果数",
        "相机计数",
    ),
    "counted": (
        *("hand count", "hand counted", "harvest count", "manual count", "fruit counted"),
        *("人工计数", "人工清点", "人工清点果数", "实测果数", "实际果数"),
    ),
    "harvested_kg": ("harvest kg", "yield kg", "采收重量", "采收重量 kg", "采收重量 千克"),
    "latitude": ("lat", "纬度"),
    "longitude": ("lon", "lng", "long", "经度"),
}
_WEIGHT_ALIASES = (
    *("fruit g", "grams", "fruit weight g", "fruit mass g", "weight g", "mean fruit weight g"),
    *("单果重", "单果重 克", "单果重 g"),
)
BLOCK_TABLE_COLUMNS: ColumnAliases = {
    "trees": (
        *("bearing trees", "number of trees", "no of trees", "tree count", "total trees", "n trees", "num trees"),
        *("株数", "树数", "结果树株数", "总株数"),
    ),
    "area_ha": ("hectares", "ha", "area hectares", "公顷", "面积 公顷", "面积 ha"),
    "fruit_grams": _WEIGHT_ALIASES,
    **_CROP_COLUMN,
    "model": ("模型",),
    "drop_percent": ("drop", "fruit drop", "drop pct", "落果率"),
    "growth_percent": ("growth", "fruit growth", "growth pct", "增重率"),
    "grades": ("size grades", "分级"),
    "carton_kg": ("kg per carton", "carton weight kg", "box kg", "每箱千克"),
    "actual_kg": ("packhouse kg", "delivered kg", "actual kilograms", "实际产量 千克", "实际产量 kg"),
    "actual_tonnes": ("packhouse tonnes", "delivered tonnes", "actual t", "实际产量 吨"),
}
DIAMETER_COLUMN: ColumnAliases = {
    "diameter_mm": ("diameter", "size mm", "fruit diameter", "fruit diameter mm", "果径", "果径 毫米", "直径", "横径")
}
WEIGHT_COLUMN: ColumnAliases = {"fruit_grams": (*_WEIGHT_ALIASES, "mass g", "weight grams", "weight", "fruit weight")}
TAG_COLUMN: ColumnAliases = {"fruit": (*_expand_aliases("fruit", "tag"), "id", "果号", "编号")}
TAGGED_COLUMNS: ColumnAliases = {**BLOCK_COLUMN, **_ROW_COLUMN, **TREE_COLUMN, **_DATE_COLUMN, **DIAMETER_COLUMN}
SIZE_COLUMNS: ColumnAliases = {**TAGGED_COLUMNS, **WEIGHT_COLUMN, **TAG_COLUMN}


def validate_column_mapping(column_mapping: ColumnMapping) -> None:
    """Raise a UsageError if a key of `column_mapping` is no column of any table."""
    names = [*{**TREE_COLUMN, **SURVEY_COLUMNS, **BLOCK_TABLE_COLUMNS, **SIZE_COLUMNS}, IGNORED_COLUMN]
    if unknown_names := [name for name in column_mapping if name not in names]:
        raise UsageError(f"no column is named {unknown_names[0]!r}; choose from {', '.join(names)}")
