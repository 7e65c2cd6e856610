"""Normalization of column and field names."""

import re


def normalize_key(name: object) -> str:
    """Case-fold `name` and keep only its letters and digits, so that "File name" and "file_name" are equal."""
    return re.sub(r"[\W_]+", "", str(name).casefold())
