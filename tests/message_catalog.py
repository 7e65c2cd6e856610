"""Extraction of the gettext templates from the source.

`python tests/message_catalog.py` merges them into each `.po` file, and compiles its `.mo` file.
"""

from pathlib import Path

from babel.messages import Catalog, mofile, pofile
from babel.messages.extract import extract_from_dir

import drupe
from drupe.i18n import DOMAIN, LOCALE_DIRECTORY

CATALOG_PATHS = sorted(LOCALE_DIRECTORY.glob(f"*/LC_MESSAGES/{DOMAIN}.po"))


def extract_templates():
    extractors = [("**.py", "python"), ("report/*.html", "jinja2")]
    messages = extract_from_dir(Path(drupe.__file__).parent, extractors, keywords={"Message": (1,), "_": (1,)})
    return list(dict.fromkeys(template for _, _, template, *_ in messages))


def read_catalog(path):
    with path.open("rb") as file:
        return pofile.read_po(file, locale=path.parents[1].name)


def update_catalog(path):
    templates, catalog = Catalog(), read_catalog(path)
    for template in extract_templates():
        templates.add(template)
    catalog.update(templates, no_fuzzy_matching=True, update_creation_date=False)
    with path.open("wb") as po_file, path.with_suffix(".mo").open("wb") as mo_file:
        pofile.write_po(po_file, catalog, width=0, omit_header=True, ignore_obsolete=True)
        mofile.write_mo(mo_file, catalog)


if __name__ == "__main__":
    for catalog_path in CATALOG_PATHS:
        update_catalog(catalog_path)
