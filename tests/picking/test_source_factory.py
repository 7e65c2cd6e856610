import pytest

from drupe.picking.source_factory import open_source


@pytest.mark.parametrize(("source", "is_live"), [(0, True), ("1", True), ("2", False), ("a.mp4", False)])
def test_open_source_distinguishes_cameras_from_recordings(tmp_path, monkeypatch, source, is_live):
    """Sources are lazy, so nothing is opened here. An existing directory takes precedence over a webcam index."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2").mkdir()
    assert open_source(source).is_live == is_live


@pytest.mark.parametrize(
    ("source", "expected_message"), [("nowhere", "not a frame source"), ("file:///a.mp4", "scheme")]
)
def test_live_command_rejects_unknown_source(run_command, stub_runtime, source, expected_message):
    result = run_command("live", source, "--fruit", "litchi")
    assert result.status == 2
    assert expected_message in result.stderr
