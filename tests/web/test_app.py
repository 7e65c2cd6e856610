import psutil
import pytest
from opentelemetry import trace
from serving import create_canopy_jpeg, create_test_client, upload_file


def test_server_opens_only_its_loopback_socket(real_model_server):
    files, fields = {"photo": create_canopy_jpeg()}, {"fruit": "litchi"}
    assert real_model_server.client.post("/api/detect", files=files, data=fields).json()["count"] > 0
    connections = psutil.Process(real_model_server.process.pid).net_connections()
    assert {tuple(connection.laddr) for connection in connections} == {("127.0.0.1", real_model_server.port)}


def test_app_reports_no_request_to_opentelemetry(tmp_path, monkeypatch):
    tracer_requests = []

    class RecordingTracerProvider(trace.TracerProvider):
        def get_tracer(self, *args, **kwargs):
            tracer_requests.append(args)
            return trace.NoOpTracer()

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", RecordingTracerProvider())
    with create_test_client(tmp_path) as client:
        assert client.get("/api/health").is_success
    assert tracer_requests == []


def test_state_omits_contents_until_its_version_changes(client):
    version = client.get("/work").json()["version"]
    assert set(client.get("/work", params={"known": version}).json()) == {
        "workspace_id",
        "training",
        "surveys",
        "models",
        "video_progress",
        "fault",
    }
    client.put("/work/borrow-factor", json={"is_on": True}).raise_for_status()
    assert client.get("/work", params={"known": version}).json()["settings"]["borrow_factor"] is True


def test_survey_routes_edit_and_clear_the_workspace(client):
    file_id = upload_file(client, "a.jpg", create_canopy_jpeg()).json()["id"]
    for field, label in (("block", "A"), ("row", "2"), ("tree", " 7 ")):
        client.put(f"/work/files/{file_id}/name/{field}", json={"text": label}).raise_for_status()
    expected_tree = {"block": "A", "row": "2", "tree": "7", "files": [file_id], "counted": None}
    assert client.get("/work").json()["trees"] == [expected_tree]
    assert client.put("/work/outlook/drop_percent", json={"text": "100"}).status_code == 422

    client.delete("/work/assign").raise_for_status()
    assert client.get("/work").json()["trees"] == []
    client.delete("/work").raise_for_status()
    assert client.get("/work").json()["files"] == []


@pytest.mark.filterwarnings("error")
def test_app_starts_and_serves_its_docs_without_warnings(tmp_path):
    with create_test_client(tmp_path) as client:
        assert "//" not in client.get("/docs").text.replace("// ", "")  # no absolute URL
