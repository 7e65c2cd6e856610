"""Sphinx configuration of the manual's site. The source directory is the repository, so links work as they do there."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

import drupe

project = "Drupe"
release = drupe.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
highlight_language = "text"
myst_heading_anchors = 4

default_role = "code"
napoleon_use_ivar = True
napoleon_attr_annotations = False
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_mock_imports = ["accelerate", "safetensors", "timm", "torch", "torchvision"]  # of the `train` extra
python_use_unqualified_type_names = True
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"Drupe {release}"
html_copy_source = False
html_show_copyright = False

_PAGE_ROW_PATTERN = re.compile(r"^\| \[([^]]+)\]\(([\w/-]+)\.md\) \|", re.MULTILINE)


def append_navigation(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Derive the navigation from the README's table of pages. A page that the table omits then fails the build."""
    if document_name == root_doc:
        entries = "".join(f"{title} <{page}>\n" for title, page in _PAGE_ROW_PATTERN.findall(source[0]))
        source[0] += f"\n```{{toctree}}\n:hidden:\n{entries}```\n"


def expand_public_names(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Replace `automodule` by a directive for each name in `drupe.__all__`, since it omits lazily imported names."""
    directives = (f".. auto{'class' if name[0].isupper() else 'function'}:: drupe.{name}" for name in drupe.__all__)
    source[0] = source[0].replace(".. automodule:: drupe", "\n".join(directives))


def prefix_empty_type(app: Sphinx, kind: str, name: str, member: object, options: object, lines: list[str]) -> None:
    """Napoleon reads a property's docstring as `type: description`, which would split a sentence that has a colon."""
    if kind == "property" and lines:
        lines[0] = f": {lines[0]}"


def write_index_page(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
    app.connect("source-read", expand_public_names)
    app.connect("autodoc-process-docstring", prefix_empty_type, priority=400)
    app.connect("build-finished", write_index_page)
