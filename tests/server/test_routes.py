"""Teaching and asking over HTTP give what the library gives."""

import base64
import io
import json
import tarfile
from dataclasses import asdict

import pytest
from huggingface_hub import InferenceClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from serving import form, png, zipped
from teaching import photo

from everlearn import Classifier

ZIP = {"Content-Type": "application/zip"}
JSON = {"Content-Type": "application/json"}
ODD_NAMES = ["<img src=x onerror=alert(1)>", "../x", "=1+1", "ひまわり", "a&b=c#d %20", "007"]


def as_json(value):
    return json.loads(json.dumps(value, default=asdict))


def test_a_lesson_counts_from_the_next_prediction(shop):
    assert shop.ask("blue")["label"] != "blue"
    learned = shop.teach("blue", note="new stock")
    assert (learned["added"], learned["new_classes"], learned["lesson"]) == (6, ["blue"], 3)
    assert shop.ask("blue", 0)["label"] == "blue"
    assert shop.ok("GET", "/history")[-1]["note"] == "new stock"


def test_answers_are_the_librarys(shop, path, tmp_path):
    files = [tmp_path / "one.png", tmp_path / "ひまわり.png"]
    for file, colour in zip(files, ("green", "red"), strict=True):
        file.write_bytes(png(colour, 50))
    library = Classifier.load(path)
    uploads = [("any", (str(file), file.read_bytes())) for file in files]
    assert shop.ok("POST", "/predict?top=1", files=uploads) == as_json(
        library.predict(files, top=1)
    )
    assert shop.ok("GET", "/info") == as_json(library.info())
    assert shop.ok("GET", "/history") == as_json(library.history())
    assert shop.ok("GET", "/evaluate") == as_json(library.evaluate())
    assert shop.ok("GET", "/audit?limit=3") == as_json(library.audit()[:3])


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain", "image/jpeg"])
def test_a_body_is_an_image_whatever_type_it_claims(shop, kind):
    headers = {"Content-Type": kind}
    (answer,) = shop.ok("POST", "/predict?name=a.png", content=png("red"), headers=headers)
    assert (answer["path"], answer["label"]) == ("a.png", "red")


def test_hugging_faces_client_works_unchanged(seasoned, path, tmp_path):
    seasoned.teach("yellow")
    (file := tmp_path / "a.png").write_bytes(png("red"))
    (expected,) = Classifier.load(path).predict(file)
    client = InferenceClient(f"{seasoned.url}/hf", token="dummy")
    for image, top in [(file, None), (str(file), None), (file.read_bytes(), None), (file, 2)]:
        found = client.image_classification(image, top_k=top)
        assert [(each.label, each.score) for each in found] == [
            (guess.label, guess.confidence) for guess in expected.top[:top]
        ]
    endpoint = InferenceClient(f"{seasoned.url}/hf", provider="hf-inference", token="dummy")
    assert endpoint.health_check()
    assert endpoint.get_endpoint_info()["images"] == 86
    assert seasoned.ask("pink")["label"] is None
    assert client.image_classification(png("pink", 99)) == []


def test_explain_gives_a_map_neighbours_and_an_upright_preview(shop):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("red", 0, (64, 32)).save(file := io.BytesIO(), "TIFF", exif=exif)
    found = shop.ok("POST", "/explain?preview=true&neighbours=2", content=file.getvalue())
    assert [each["label"] for each in found["neighbours"]] == ["red", "red"]
    assert all(0 <= value <= 1 for row in found["heat_map"] for value in row)
    preview = base64.b64decode(found["preview"].removeprefix("data:image/jpeg;base64,"))
    assert Image.open(io.BytesIO(preview)).size == (32, 64)


def test_an_archive_of_class_folders_is_one_lesson(empty):
    members = {f"photos/{c}/{n}.png": png(c, n) for c in ("red", "green") for n in range(2)}
    members |= {"photos/red/notes.txt": b"", "photos/red/bad.png": b"no"}
    refused = empty.post("/learn", content=zipped(members), headers=ZIP)
    assert refused.json()["error"].startswith("photos/red/bad.png: not a")
    learned = empty.ok("POST", "/learn?strict=false", content=zipped(members), headers=ZIP)
    assert (learned["added"], learned["lesson"], len(learned["skipped"])) == (4, 1, 1)
    assert any("photos/red/notes.txt" in each for each in learned["warnings"])
    answers = [learned, empty.ok("POST", "/explain", content=png("red"))]
    answers += [empty.ok("GET", route) for route in ("/classes", "/images", "/audit", "/evaluate")]
    assert "everlearn-upload" not in json.dumps(answers)
    assert empty.classes() == {"green": 2, "red": 2}


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_stay_text(empty, name, tmp_path):
    empty.ok("POST", "/learn", params={"label": name, "name": name}, content=png("red"))
    (found,) = empty.ok("GET", "/classes")
    assert (found["name"], found["latest"][0]["path"]) == (name, name)
    assert empty.ask("red", 0)["top"][0]["label"] == name
    assert name not in empty.get("/metrics").text.replace("007", "")
    empty.ok("POST", "/forget", json={"classes": [name]})
    assert empty.classes() == {}


@pytest.mark.parametrize(
    ("route", "options", "status", "cause"),
    [
        ("/predict", {}, 400, "Send an image"),
        ("/predict", {"content": b"text"}, 400, "image 0: not a"),
        ("/predict", {"content": png("red")[:200]}, 400, "damaged"),
        ("/predict?top=0", {"content": png("red")}, 422, "top"),
        ("/predict", {"content": zipped({"a.png": png("red")})}, 400, "Only /learn takes a zip"),
        ("/explain", {"files": form("red")}, 400, "one image"),
        ("/hf", {"json": {"inputs": "photo.jpg"}}, 400, "base64"),
        ("/predict", {"json": {"image": base64.b64encode(png("red")).decode()}}, 400, "base64"),
        ("/predict", {"content": base64.encodebytes(png("red"))}, 400, "base64"),
        ("/hf", {"json": {"inputs": "", "parameters": {"top_k": 0}}}, 422, "top_k"),
        ("/learn", {"content": png("red")}, 400, "label=NAME"),
        ("/learn?label=%20", {"content": png("red")}, 422, "blank"),
        ("/learn?label=caf%E9", {"content": png("red")}, 422, "UTF-8"),
        ("/learn?label=a%1Bb", {"content": png("red")}, 422, "control"),
        ("/learn?label=a", {"files": [*form("blue"), ("f", ("x.png", b"no"))]}, 400, "x.png"),
        ("/learn?label=a", {"files": form("blue"), "data": {"note": "x"}}, 400, "'note'"),
        (
            "/learn?label=a",
            {"content": b"x", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            400,
            "multipart",
        ),
        ("/learn", {"content": b"red.png,red", "headers": ZIP}, 400, "neither a zip"),
        ("/learn", {"content": zipped({"a/b.png": b""})[:30], "headers": ZIP}, 400, "upload.zip"),
        ("/forget", {"json": {}}, 400, "Name the classes"),
        ("/forget", {"json": {"classes": ["red", "rde"]}}, 400, "rde"),
        ("/forget", {"json": {"class": ["red"]}}, 422, "class"),
        ("/rename", {"json": {"old": "red", "new": "green"}}, 400, "already"),
        ("/undo", {"json": {"lesson": 9}}, 400, "9"),
        ("/undo", {"data": {"lesson": 1}}, 422, "application/json"),
        ("/undo", {"content": b'{"lesson": 1}'}, 422, "application/json"),
        ("/undo?lesson=1", {}, 422, "'lesson'"),
        ("/forget?label=green", {"json": {"classes": ["red"]}}, 422, "'label'"),
        ("/learn?label=salt&pepper", {"content": png("red")}, 422, "'pepper'"),
        ("/learn?label=a&label=b", {"content": png("red")}, 422, "more than once"),
        ("/predict?threshold=0.5", {"content": png("red")}, 422, "unknown_threshold"),
        ("/learn", {"content": zipped({"a/b.png": png("red")})}, 400, "application/zip"),
        ("/rename", {"content": b'{"old":', "headers": JSON}, 422, "not valid JSON"),
        ("/classify", {}, 404, "no route POST /classify"),
        ("/info", {}, 405, "no route POST /info"),
        ("/changes/1/undo", {}, 404, "too old"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause_and_changes_nothing(shop, route, options, status, cause):
    before = shop.ok("GET", "/info")
    response = shop.post(route, **options)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), (
        response.text
    )
    assert shop.ok("GET", "/info") == before


def test_no_path_in_a_request_is_read(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("abc", "secret.png"):
        (tmp_path / name).write_bytes(png("red", 0))
    secret = str(tmp_path / "secret.png")
    with tarfile.open(fileobj=(links := io.BytesIO()), mode="w") as archive:
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo(f"blue/{kind.decode()}.png")
            link.type, link.linkname = kind, secret
            archive.addfile(link)
    listed = zipped({"list.csv": f"path,label\n{secret},blue\n", "other.png": b""})
    attempts = [
        shop.post("/forget", json={"images": ["abc"]}),
        shop.post("/relabel", json={"images": [secret], "to": "blue"}),
        shop.post("/predict", content=secret),
        shop.post("/hf", json={"inputs": secret}),
        shop.post("/learn", content=listed, headers=ZIP),
        shop.post(
            "/learn", content=links.getvalue(), headers={"Content-Type": "application/x-tar"}
        ),
        shop.get("/page/%2e%2e/app.py"),
    ]
    assert [each.status_code for each in attempts] == [400, 422, 400, 400, 400, 400, 404]
    assert shop.classes() == {"red": 6, "green": 6}


def test_the_download_holds_every_lesson(shop, tmp_path):
    response = shop.get("/model.safetensors")
    assert response.headers["Content-Disposition"].endswith("shop.safetensors")
    (copy := tmp_path / "copy.safetensors").write_bytes(response.content)
    assert Classifier.load(copy).classes == {"red": 6, "green": 6}


def test_images_are_paged_newest_first_with_thumbnails(shop):
    shop.teach("red", numbers=[7])
    page = shop.ok("GET", "/images?label=red&limit=2")
    assert (page["total"], page["images"][0]["path"]) == (7, "red7.png")
    assert len(shop.ok("GET", "/images?label=red&offset=5")["images"]) == 2
    jpeg = shop.get(f"/images/{page['images'][0]['id']}/thumbnail").content
    red, green, _ = Image.open(io.BytesIO(jpeg)).resize((1, 1)).getpixel((0, 0))
    assert red > 2 * green


def test_metrics_count_requests_and_outcomes(seasoned):
    (
        seasoned.ask("red", 0),
        seasoned.ask("pink"),
        seasoned.get("/nowhere"),
        seasoned.get("/images/0/thumbnail"),
    )
    families = text_string_to_metric_families(seasoned.get("/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert found["everlearn_requests_total", "/predict", "200"] == 2
    assert found["everlearn_requests_total", "other", "404"] == 1
    assert found["everlearn_predictions_total", "unknown"] == 1
    assert found["everlearn_learned_images_total",] == found["everlearn_images",] == 80
