from serving import create_canopy_jpeg, create_test_client

from drupe.detection.model_card import resolve_model


def upload_model(client, name, graph):
    card = (resolve_model("litchi").directory / "card.json").read_bytes()
    return client.post("/work/models", data={"name": name}, files={"card": card, "graph": graph}).json()


def test_add_model_stores_only_a_model_that_runs(tmp_path):
    with create_test_client(tmp_path, real_model=True) as client:
        assert upload_model(client, "../Litchi", b"junk")["detail"].startswith("Litchi-2/model.onnx: is not a model")
        assert list((tmp_path / "models").iterdir()) == []

        graph = (resolve_model("litchi").directory / "model.onnx").read_bytes()
        assert upload_model(client, "../Litchi", graph) == {"name": "Litchi-2"}
        assert client.get("/work").json()["models"]["own"] == ["Litchi-2"]
        response = client.post("/api/detect", files={"photo": create_canopy_jpeg()}, data={"fruit": "Litchi-2"})
        assert response.json()["count"] > 0
