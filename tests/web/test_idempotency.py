from serving import create_canopy_jpeg


def test_repeated_edit_is_applied_once(client):
    headers = {"Idempotency-Key": f"{client.get('/work').json()['workspace_id']}.1"}
    for text, request_headers in (("5", headers), ("9", {}), ("5", headers)):
        client.put("/work/outlook/drop_percent", json={"text": text}, headers=request_headers).raise_for_status()
    assert client.get("/work").json()["settings"]["drop_percent"] == 9


def test_repeated_upload_gets_the_first_response(client):
    headers = {"Idempotency-Key": f"{client.get('/work').json()['workspace_id']}.1"}
    first, second = (
        client.post("/work/photos?name=a.jpg", content=create_canopy_jpeg(), headers=headers) for _ in "12"
    )
    assert first.json() == second.json() == {"id": 1, "replaced": []}


def test_edit_of_another_workspace_is_not_applied(client):
    response = client.put("/work/outlook/drop_percent", json={"text": "5"}, headers={"Idempotency-Key": "other.1"})
    assert response.status_code == 421
    assert client.get("/work").json()["settings"]["drop_percent"] == 0
