import json

import pytest

from drupe import DrupeError
from drupe.picking.source_factory import open_source


@pytest.mark.parametrize(
    ("header", "expected_message"),
    [
        ([], "cannot be read as frames"),
        ({"version": 2}, "version must be 1, got 2"),
        ({"version": 1, "color": {"byte_count": 10**12}, "depth": {}}, "byte_count must be in"),
        ({"version": 1, "color": {"byte_count": 9}, "depth": {}}, "closed after 3 of an image's 9 bytes"),
    ],
)
def test_pipe_reader_rejects_data_that_does_not_follow_protocol(tmp_path, header, expected_message):
    path = tmp_path / "frames"
    path.write_bytes(json.dumps(header).encode() + b"\nabc")
    with path.open("rb") as file, pytest.raises(DrupeError, match=expected_message):
        list(open_source(f"pipe:{file.fileno()}").frames)
