"""Downloading model directories from the Hugging Face Hub."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from drupe.errors import DrupeError, UsageError

_HUB_URI = re.compile(r"hf://(?P<repo_id>[\w.-]+/[\w.-]+)(@(?P<revision>[\w.-]+))?/?", re.ASCII)


def download_model_files(uri: str, required_files: Sequence[str], optional_files: Sequence[str]) -> Path:
    """Download the named files of one commit into the Hub's cache, which also serves them without a network.

    Args:
        uri: `hf://OWNER/NAME`, with an optional `@REVISION`.
        required_files: Files that the repository must have. The first one determines the commit.
        optional_files: Files that it may lack.

    Returns:
        The directory that holds the files.

    Raises:
        UsageError: `uri` is malformed, or huggingface_hub is not installed.
        DrupeError: The Hub is unreachable, or lacks the repository, the revision or a required file.
    """
    if not (match := _HUB_URI.fullmatch(uri)):
        raise UsageError(f"{uri}: expected hf://OWNER/NAME or hf://OWNER/NAME@REVISION")
    try:
        from huggingface_hub import constants, errors, hf_hub_download
    except ModuleNotFoundError as error:
        raise UsageError(f'{uri}: needs huggingface_hub. In Drupe\'s folder, run: pip install ".[hub]"') from error
    # The environment variable would come too late if timm has already imported the library.
    constants.HF_HUB_DISABLE_TELEMETRY = True

    repo_id, file_name = match["repo_id"], required_files[0]
    try:
        directory = Path(hf_hub_download(repo_id, file_name, revision=match["revision"])).parent
        commit_hash = directory.name
        for file_name in required_files[1:]:
            hf_hub_download(repo_id, file_name, revision=commit_hash)
        for file_name in optional_files:
            with suppress(errors.EntryNotFoundError):
                hf_hub_download(repo_id, file_name, revision=commit_hash)
    except errors.RepositoryNotFoundError as error:
        raise DrupeError(f"{uri}: no such model on the Hub; for a private or gated one, set HF_TOKEN") from error
    except errors.RevisionNotFoundError as error:
        raise DrupeError(f"{uri}: the repository has no such revision") from error
    except errors.RemoteEntryNotFoundError as error:
        raise DrupeError(f"{uri}: not a model folder written by `drupe train`, as it has no {file_name}") from error
    except errors.LocalEntryNotFoundError as error:
        raise DrupeError(f"{uri}: {constants.ENDPOINT} cannot be reached, and {file_name} is not cached") from error
    except Exception as error:  # the library, its HTTP client and hf_xet have no common exception type
        raise DrupeError(f"{uri}: {file_name} cannot be downloaded: {error}") from error
    return directory
