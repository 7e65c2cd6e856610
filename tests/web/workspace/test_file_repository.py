from contextlib import closing

from serving import (
    correct_annotations,
    count_with_model,
    create_canopy_jpeg,
    create_test_client,
    upload_file,
    wait_until_counted,
)

from drupe.i18n import Message
from drupe.web.workspace.database import Workspace
from drupe.web.workspace.file_repository import FileRepository
from drupe.web.workspace.uploads import import_image


def test_corrections_survive_a_restart_and_recounts(tmp_path, monkeypatch):
    with create_test_client(tmp_path) as client:
        for seed in (1, 2):
            upload_file(client, "IMG.jpg", create_canopy_jpeg(12, seed))
        corrected_file, reviewed_file = count_with_model(client)
        correct_annotations(client, corrected_file, remove_count=2)
        correct_annotations(client, reviewed_file, remove_count=3, is_reviewed=True)
        upload_file(client, "later.jpg", create_canopy_jpeg(3))
    with create_test_client(tmp_path) as client:
        assert [file["count"] for file in wait_until_counted(client)["files"]] == [10, 9, 3]
        assert [file["count"] for file in count_with_model(client)] == [10, 9, 3]
        with monkeypatch.context() as patch:
            patch.setattr("stub_runtime.CONFIDENCE", 0.001)  # a model that detects nothing
            assert [file["count"] for file in count_with_model(client, "mango")] == [0, 9, 0]
        assert [file["count"] for file in count_with_model(client)] == [10, 9, 3]


def test_save_corrections_rejects_a_stale_revision_and_a_box_outside_the_image(client):
    upload_file(client, "a.jpg", create_canopy_jpeg(8, size_wh=(400, 300)))
    (file,) = count_with_model(client)
    url = f"/work/files/{file['id']}/marks"
    stale_body = client.get(url).json()
    revision = correct_annotations(client, file, remove_count=1).json()["revision"]
    assert client.put(url, json=stale_body).status_code == 409
    outside_box = {"xyxy": [0, 0, 401, 9], "label": "litchi"}
    assert client.put(url, json=stale_body | {"revision": revision, "marks": [outside_box]}).status_code == 422
    assert wait_until_counted(client)["files"][0]["count"] == 7


def test_delete_file_removes_its_content_and_previews(client, tmp_path):
    url = f"/work/files/{upload_file(client, 'a.jpg', create_canopy_jpeg()).json()['id']}"
    assert client.get(f"{url}/thumbnail.jpg").is_success
    assert client.get(f"{url}/counted.mp4").status_code == 404
    client.delete(url).raise_for_status()
    assert list(tmp_path.glob("work/*/*")) == []
    assert client.get(f"{url}/marks").status_code == 404


def test_save_count_keeps_the_error_template_and_discards_outdated_results(tmp_path):
    (tmp_path / "upload").write_bytes(create_canopy_jpeg())
    error = Message("{path}: cannot be read: {reason}", path="a.jpg", reason="truncated")
    with closing(Workspace(tmp_path / "work")) as workspace:
        files = FileRepository(workspace)
        file_id = import_image(files, tmp_path / "upload", "a.jpg").file.id
        files.queue_recount("litchi")
        files.save_count(file_id, generation=0, count=5)
        assert files.get_file(file_id).is_pending

        files.save_count(file_id, generation=1, error=error)
        stored_error = files.get_file(file_id).error
    assert stored_error == error
    assert stored_error.template == error.template
