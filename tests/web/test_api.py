import io
import json

import numpy as np
import pytest
from openpyxl import Workbook
from serving import create_canopy_jpeg
from support import create_texture, read_directory_contents, save_image, save_text

import drupe
from drupe.detection.model_card import resolve_model
from drupe.media.encoding import encode_jpeg
from drupe.synthetic.rgbd_scene import RgbdScene
from drupe.web.schemas import DetectResponse, ErrorResponse, EstimateResponse, HealthResponse, LocateResponse

SURVEY_CSV = "tree,seen,counted\n1,100,210\n2,200,390\n3,700,1400\n4,0,\n5,300,\n6,500,\n"
JPEG = create_canopy_jpeg(count=8)
RELEASED_FORM_FIELDS = {
    "detect": "photo fruit confidence",
    "locate": "color depth intrinsics fruit transform depth_unit reach size_mm mass confidence seconds depth_seconds"
    " max_skew_ms",
    "estimate": "table trees blocks fruit_grams area_ha views borrow_factor drop_percent growth_percent",
}


def post_detect(client, content=JPEG, name="tree.jpg", **fields):
    return client.post("/api/detect", files={"photo": (name, content)}, data={"fruit": "litchi"} | fields)


def post_locate(client, paths, file_overrides=(), **fields):
    files = {field: (path.name, path.read_bytes()) for field, path in paths.items()}
    return client.post("/api/locate", files=files | dict(file_overrides), data={"fruit": "apple"} | fields)


def post_estimate(client, table=SURVEY_CSV, **fields):
    return client.post("/api/estimate", files={"table": table}, data=fields)


def assert_matches_schema(response, schema):
    """Validation fails for a missing or mistyped key, and the comparison fails for an undocumented key."""
    parsed = schema.model_validate_json(response.content, strict=True)
    assert parsed.model_dump(mode="json", by_alias=True) == response.json()


@pytest.fixture(scope="module")
def rgbd_scene():
    scene = RgbdScene("apple", 6, 0.8, occlusion_probability=0)
    return scene, scene.render()


@pytest.fixture(scope="module")
def frame_paths(rgbd_scene, tmp_path_factory):
    (scene, view), directory = rgbd_scene, tmp_path_factory.mktemp("frame")
    return {
        "color": save_image(directory / "color.png", view.color),
        "depth": save_image(directory / "depth.png", view.depth_mm),
        "intrinsics": save_text(directory / "camera.json", json.dumps(scene.camera.to_dict())),
    }


def test_health_lists_version_and_models(shared_client):
    response = shared_client.get("/api/health")
    assert_matches_schema(response, HealthResponse)
    assert response.json()["status"] == "ok"
    assert response.json()["version"] == drupe.__version__
    assert "litchi" in response.json()["models"]


def test_openapi_document_has_the_released_form_fields(shared_client):
    document = shared_client.get("/openapi.json").json()
    assert set(document["paths"]) == {"/api/health", "/api/detect", "/api/locate", "/api/estimate"}
    for operation, fields in RELEASED_FORM_FIELDS.items():
        assert (
            list(document["components"]["schemas"][f"Body_{operation}"]["properties"])[: len(fields.split())]
            == fields.split()
        )


def test_detect_matches_the_count_command_and_stores_nothing(client, run_command, stub_runtime, tmp_path):
    (tmp_path / "tree.jpg").write_bytes(JPEG)
    run_command("count", tmp_path / "tree.jpg", "--fruit", "litchi", "--out", tmp_path / "out")
    expected = json.loads((tmp_path / "out/boxes/tree.json").read_bytes())
    contents_before = read_directory_contents(tmp_path)
    response = post_detect(client, name="../../tree.jpg", fruit="Lychee")
    assert response.json() == expected | {"path": "../../tree.jpg"}
    assert read_directory_contents(tmp_path) == contents_before


def test_detect_response_matches_its_schema(shared_client):
    response = post_detect(shared_client)
    assert_matches_schema(response, DetectResponse)
    assert response.json()["count"] == len(response.json()["fruit"]) == 8


def test_detect_applies_the_confidence_threshold(shared_client):
    assert post_detect(shared_client, confidence="1").json()["count"] == 0


def test_locate_matches_the_command_and_its_schema(shared_client, run_command, stub_runtime, frame_paths):
    color, depth, intrinsics = frame_paths.values()
    command = ("locate", color, depth, "--intrinsics", intrinsics, "--fruit", "apple", "--reach", 0.9, "--json")
    response = post_locate(shared_client, frame_paths, reach="0.9")
    assert response.json() == run_command(*command).json
    assert_matches_schema(response, LocateResponse)
    assert response.json()["targets"]
    assert response.json()["skipped"]


def test_locate_applies_the_uploaded_transform(shared_client, rgbd_scene, frame_paths):
    response = post_locate(shared_client, frame_paths, {"transform": b"[1, 0, 0, 2, 0, 1, 0, 0, 0, 0, 1, 0]"})
    assert_matches_schema(response, LocateResponse)
    expected_positions_m = rgbd_scene[1].center_m + np.array([2, 0, 0])
    assert np.linalg.norm(expected_positions_m - response.json()["targets"][0]["robot_m"], axis=1).min() < 0.02


def test_locate_names_an_invalid_upload_by_its_field(shared_client, frame_paths):
    response = post_locate(shared_client, frame_paths, {"depth": b"junk"})
    assert response.json()["detail"].startswith("depth: not depth in a known format")


def test_locate_rejects_unsynchronized_images(shared_client, frame_paths):
    response = post_locate(shared_client, frame_paths, seconds="1", depth_seconds="2")
    assert "different moments" in response.json()["detail"]
    numbered_files = {
        "color": ("color_00000.png", frame_paths["color"].read_bytes()),
        "depth": ("depth_00001.png", frame_paths["depth"].read_bytes()),
    }
    assert "different moments" in post_locate(shared_client, frame_paths, numbered_files).json()["detail"]


def test_estimate_matches_the_command_and_its_schema_for_csv_and_xlsx(shared_client, run_command, tmp_path):
    table_path = save_text(tmp_path / "survey.csv", SURVEY_CSV)
    options = ("--trees", 50, "--fruit-grams", 19, "--fruit-grams", 21, "--drop", 5, "--area", 2, "--json")
    expected = run_command("estimate", table_path, *options).json
    assert expected["farm"]["fruit"]["estimate"] == pytest.approx(28_500)

    workbook, xlsx_stream = Workbook(), io.BytesIO()
    for line in SURVEY_CSV.splitlines():
        workbook.active.append(line.split(","))
    workbook.save(xlsx_stream)
    fields = {"trees": "50", "fruit_grams": ["19", "21,0", ""], "drop_percent": "5", "area_ha": "2"}
    for table in (SURVEY_CSV, xlsx_stream.getvalue()):
        response = post_estimate(shared_client, table, **fields)
        assert response.json() == expected
        assert_matches_schema(response, EstimateResponse)


def test_estimate_forecast_matches_the_command_and_its_schema(shared_client, run_command, tmp_path):
    rows = [
        f"2024-0{month}-01,{tree},{tree * 10},{tree * 100 // month},{tree},3"
        for month in (6, 7)
        for tree in range(1, 6)
    ]
    tables = {
        "table": "\n".join(["date,tree,seen,counted,ripe,unripe", *rows]),
        "sizes": "diameter_mm,weight g\n50,60\n60,100\n70,160\n",
        "tagged": "fruit,2024-06-01,2024-07-01\n1,40,50\n2,45,56\n3,50,62\n",
    }
    paths = {name: save_text(tmp_path / f"{name}.csv", text) for name, text in tables.items()}
    fields = {"trees": "50", "carton_kg": "18", "harvest_date": "2024-08-01", "actual_kg": "500", "crop": "cherry"}
    options = [text for name, value in fields.items() for text in (f"--{name.replace('_', '-')}", value)]
    options += ["--sizes", paths["sizes"], "--tagged", paths["tagged"], "--grade", "Large=65mm", "--json"]
    fields |= {"grades": ["Large=65mm", ""]}

    response = shared_client.post("/api/estimate", files=tables, data=fields)

    assert response.json() == run_command("estimate", paths["table"], *options).json
    assert_matches_schema(response, EstimateResponse)
    assert all(response.json()["blocks"][0][key] for key in ("fruit_change", "ripeness", "growth", "sizes", "cartons"))
    fields |= {"format": "html", "farm": "North <farm>", "language": "zh-Hans"}
    page = shared_client.post("/api/estimate", files=tables, data=fields).text
    assert "North &lt;farm&gt;" in page
    assert "樱桃" in page


def test_estimate_does_not_load_models_that_a_table_names(shared_client, tmp_path):
    blocks = f"block,trees,crop,model\nall,50,apple,{tmp_path / 'missing'}\n"
    response = shared_client.post("/api/estimate", files={"table": SURVEY_CSV, "blocks": blocks})
    assert response.json()["farm"]["fruit"]["estimate"] == pytest.approx(30_000)


def test_estimate_does_not_open_images_that_a_table_names(shared_client, tmp_path):
    response = post_estimate(shared_client, f"tree,photo\n1,{save_image(tmp_path / 'private.jpg')}\n", trees="5")
    assert response.status_code == 422
    assert response.json()["detail"].startswith("table:2: photos that this table names are not opened")


@pytest.mark.parametrize(
    ("post", "arguments", "expected_message"),
    [
        (post_detect, {"content": b"text"}, "tree.jpg: not a photo in a known format"),
        (post_detect, {"content": b"", "name": "empty.jpg"}, "empty.jpg: not a photo"),
        (post_detect, {"content": JPEG[:9000]}, "tree.jpg: cannot be read: it is cut off or damaged"),
        (post_detect, {"content": encode_jpeg(create_texture(0), is_overlay=True)}, "is an overlay"),
        (post_detect, {"fruit": "durian"}, "no model is named 'durian'"),
        (post_detect, {"fruit": str(resolve_model("litchi").directory)}, "no model is named '/"),
        (post_detect, {"confidence": "nan"}, "confidence: Input should be less"),
        (post_estimate, {}, "number of bearing trees"),
        (post_estimate, {"table": SURVEY_CSV + "7,many,\n", "trees": "50"}, "table:8: seen must be a number"),
        (post_estimate, {"trees": "50", "fruit_grams": "0"}, "weight must be above zero"),
        (post_estimate, {"trees": "50", "area_ha": "inf"}, "area_ha must be above zero"),
        (post_estimate, {"trees": "50", "area_ha": "1e-320"}, "area_ha must be above zero"),
    ],
)
def test_api_names_the_cause_of_invalid_input(shared_client, post, arguments, expected_message):
    response = post(shared_client, **arguments)
    assert response.status_code == 422
    assert_matches_schema(response, ErrorResponse)
    assert expected_message in response.json()["detail"]


def test_api_rejects_a_body_that_is_not_a_valid_form(shared_client):
    response = shared_client.post("/api/detect", content=JPEG)
    assert response.status_code == 422
    assert "photo: Field required" in response.json()["detail"]

    headers = {"content-type": "multipart/form-data; boundary=x"}
    response = shared_client.post("/api/detect", content=b"junk", headers=headers)
    assert response.status_code == 400
    assert "Invalid multipart" in response.json()["detail"]
