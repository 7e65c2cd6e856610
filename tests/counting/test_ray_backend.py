"""Counting on a Ray cluster. Its workers load the bundled model, so these tests compare it only with itself."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from counting_support import save_numbered_images, start_process, wait_until
from pyarrow import parquet
from support import save_text

from drupe.api.counting import count_files

COUNT_COMMAND = (sys.executable, "-m", "drupe", "count", "--fruit", "litchi", "--json")


@pytest.fixture
def loopback_ray(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
    # Without this file, a head node queries the cloud providers' metadata services.
    save_text(tmp_path / "ray_bootstrap_config.yaml", "{}")
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def cluster(loopback_ray):
    from ray.cluster_utils import Cluster

    node_options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node_options | {"include_dashboard": False})
    cluster.add_node(**node_options)
    yield cluster
    cluster.shutdown()


def find_busy_worker():
    """Return a descendant of this process that is running a counting task."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "ray::_count_batch" in " ".join(child.cmdline()):
                return child
    return None


def test_cluster_matches_local_count_after_worker_kill(tmp_path, cluster, litchi_detector):
    images = save_numbered_images(tmp_path / "in", 80)  # more tasks than the two workers take at once
    (images / "truncated.jpg").write_bytes(b"\xff\xd8")
    process = start_process(*COUNT_COMMAND, images, "--out", tmp_path / "out", "--ray", cluster.address)
    wait_until(find_busy_worker, process).kill()
    document = json.loads(process.communicate(timeout=180)[0])

    expected = count_files(images, litchi_detector)
    assert process.returncode == 1
    assert document["total"] == expected.total
    assert len(document["failed"]) == 1
    *rows, failed_row = parquet.read_table(tmp_path / "out/counts.parquet").to_pylist()
    assert failed_row["count"] is None
    assert "truncated.jpg" in failed_row["error"]
    for row, file_count in zip(rows, expected, strict=True):
        assert row["path"] == str(file_count.path)
        assert row["count"] == file_count.count
        assert [fruit["xyxy"] for fruit in row["fruit"]] == pytest.approx(file_count.detections.xyxy, abs=0.11)


@pytest.mark.parametrize(("mode", "cause"), [("disabled", "no Ray cluster answers"), ("token", "cannot authenticate")])
def test_unreachable_cluster_or_missing_token_is_reported(tmp_path, loopback_ray, monkeypatch, mode, cause):
    monkeypatch.setenv("RAY_AUTH_MODE", mode)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unlistening_socket.getsockname())
        process = start_process(*COUNT_COMMAND, save_numbered_images(tmp_path, 1), "--out", tmp_path, "--ray", address)
        _, stderr = process.communicate(timeout=90)
    assert process.returncode == 1
    assert cause in stderr
    assert address in stderr
    assert "Traceback" not in stderr


def test_ray_upload_under_uv_run_is_disabled():
    script = "from drupe.counting.ray_backend import ray\n"
    script += "print(ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
