import copy
import json
import re
from pathlib import Path
from string import Formatter

import pytest
from message_catalog import CATALOG_PATHS, extract_templates, read_catalog

import drupe
from drupe.i18n import Message, deserialize_message, load_translations, replace_text, serialize_message, translate

STATIC_DIRECTORY = Path(drupe.__file__).parent / "web/static"
MESSAGE = Message("{subject}: {detail}", subject="Tonnes {0}", detail=Message("tree {tree}", tree=Path("7")))


def parse_fields(template):
    return {field[1:] for field in Formatter().parse(template) if field[1]}


def test_page_catalog_matches_scripts():
    scripts = "".join(path.read_text("utf-8") for path in STATIC_DIRECTORY.rglob("*.js"))
    catalog = json.loads((STATIC_DIRECTORY / "zh-Hans.json").read_bytes())
    assert set(re.findall(r'\bt\(\s*"([^"]+)"', scripts)) == set(catalog)


def test_gettext_catalog_translates_every_template():
    (path,) = CATALOG_PATHS
    translations = {message.id: message.string for message in read_catalog(path) if message.id and message.string}
    assert set(translations) == set(extract_templates())
    for template, translation in translations.items():
        assert parse_fields(translation) == parse_fields(template)
        assert load_translations("zh-Hans").gettext(template) == translation


@pytest.mark.parametrize(
    "transfer",
    [
        copy.deepcopy,
        lambda message: str(drupe.DrupeError(message)),
        lambda message: deserialize_message(json.loads(json.dumps(serialize_message(message)))),
        lambda message: replace_text(replace_text(message, "7", "8"), "8", "7"),
    ],
)
def test_nested_message_is_translated_and_user_text_is_not(transfer):
    message = transfer(MESSAGE)
    assert translate(message, "en") == message == "Tonnes {0}: tree 7"
    assert translate(message, "zh-Hans") == "Tonnes {0}：7 号树"  # noqa: RUF001
    assert translate("Tonnes", "zh-Hans") == "Tonnes"
