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
from serving import form, png, tarred, zipped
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
    suspects = [each | {"confirmed": False} for each in as_json(library.audit()[:3])]
    assert shop.ok("GET", "/audit?limit=3") == suspects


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
    assert endpoint.get_endpoint_info()["images"] == 46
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


BAD_REQUESTS = [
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
    ("/changes/1/undo", {}, 404, "not of this model"),
    ("/predict?crop=1,2", {"content": png("red")}, 400, "crop"),
    ("/learn?label=a&crop=0,0,900,900", {"content": png("red")}, 400, "does not fit"),
    ("/learn", {"content": zipped({"a.png": png("red")}), "headers": ZIP}, 400, "label=NAME"),
    ("/inbox/sort", {}, 404, "--inbox"),
]


def test_bad_input_names_its_cause_and_changes_nothing(shop):
    before = shop.ok("GET", "/info")
    for route, options, status, cause in BAD_REQUESTS:
        response = shop.post(route, **options)
        assert response.status_code == status, (route, response.text)
        assert cause in response.json()["error"]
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


def test_the_copy_to_share_holds_nothing_private_and_the_backup_everything(shop, tmp_path):
    shop.teach("blue", note="my secret")
    shop.teach("pink")
    shop.ok("POST", "/remove", json={"classes": ["pink"]})
    thumbnail = shop.get(f"/images/{shop.ids('red')[0]}/thumbnail").content
    for route, is_private in (("/model.everlearn", False), ("/backup", True)):
        response = shop.get(route)
        assert response.headers["Content-Disposition"].endswith(".everlearn")
        for secret in (b"my secret", b"red0.png", b"pink", thumbnail[-100:]):
            assert (secret in response.content) == is_private
        (copy := tmp_path / "copy.everlearn").write_bytes(response.content)
        assert Classifier.load(copy).classes == {"red": 6, "green": 6, "blue": 6}


def test_regions_of_one_picture_are_taught_and_answered_apart(empty):
    halves = Image.new("RGB", (64, 32))
    halves.paste(photo("red", 0)), halves.paste(photo("green", 0), (32, 0))
    halves.save(file := io.BytesIO(), "PNG")
    regions = {"red": "0,0,0.5,1", "green": "32,0,64,32"}
    for label, crop in regions.items():
        empty.ok("POST", "/learn", params={"label": label, "crop": crop}, content=file.getvalue())
    assert empty.classes() == {"red": 1, "green": 1}
    for label, crop in regions.items():
        (answer,) = empty.ok("POST", "/predict", params={"crop": crop}, content=file.getvalue())
        explained = empty.ok("POST", "/explain", params={"crop": crop}, content=file.getvalue())
        assert answer["top"][0]["label"] == explained["label"] == label


def test_a_zip_among_dropped_files_is_a_folder(empty):
    members = {
        "all/red/0.png": png("red", 0),
        "all/red/more.zip": zipped({"1.png": png("red", 1)}),
        "all/green.zip": zipped({"green/0.png": png("green", 0)}),
        "all/blue/0.png": png("blue", 0),
        "all/blue.zip": zipped({"0.png": png("blue", 1)}),
        "all/cut.zip": zipped({"0.png": png("pink")})[:40],
    }
    tar = {"content": tarred(members), "headers": {"Content-Type": "application/x-tar"}}
    expected = {"red": 2, "green": 1, "blue": 2}
    assert empty.post("/learn", **tar).json()["names"] == ["all/cut.zip"]
    assert empty.ok("POST", "/learn?strict=false&dry_run=true", **tar)["classes"] == expected
    assert empty.classes() == {}
    (skipped,) = empty.ok("POST", "/learn?strict=false", **tar)["skipped"]
    assert (skipped.partition(":")[0], empty.classes()) == ("all/cut.zip", expected)
    empty.ok("POST", "/learn?strict=false&label=one", **tar)
    assert empty.classes() == {"one": 5}


def test_a_zip_of_loose_photos_is_the_class_of_its_name(empty):
    loose = zipped({f"{n}.png": png("red", n) for n in range(2)})
    for name in ("../../roses.zip", "C:\\photos\\tulips.ZIP", "what?.zip"):
        empty.ok("POST", "/learn", params={"name": name}, content=loose, headers=ZIP)
    assert [each["classes"] for each in empty.ok("GET", "/changes")] == [
        {"roses": 2},
        {"tulips": 2},
        {"what?": 2},
    ]
    refused = empty.post("/learn?name=roses.zip", content=loose[:40], headers=ZIP).json()
    assert (refused["code"], refused["names"]) == ("bad_archive", ["roses.zip"])


def test_other_files_among_photos_are_named_and_the_rest_is_taught(empty):
    letter = ("files", ("letter.docx", zipped({"word/media/a.png": png("blue")})))
    packed = ("files", ("more.zip", zipped({"9.png": png("red", 9)})))
    refused = empty.post("/learn?label=red", files=[*form("red"), letter]).json()
    assert (refused["code"], refused["names"]) == ("bad_image", ["letter.docx"])
    alone = empty.post("/learn?label=red&strict=false", files=[letter]).json()
    assert (alone["code"], "letter.docx" in alone["error"]) == ("nothing_read", True)
    learned = empty.ok("POST", "/learn?label=red&strict=false", files=[*form("red"), letter])
    assert (learned["added"], learned["skipped"][0].partition(":")[0]) == (6, "letter.docx")
    assert empty.ok("POST", "/learn?label=red", files=[*form("red", [7]), packed])["added"] == 2


def test_a_taught_file_is_shown_large_only_while_it_is_that_image(shop, path, tmp_path):
    (file := tmp_path / "large.png").write_bytes(png("blue", 0, (300, 200)))
    Classifier.shared(path).learn([file], "blue")
    route = f"/images/{shop.ids('blue')[0]}/picture"
    assert Image.open(io.BytesIO(shop.get(route).content)).size == (300, 200)
    file.write_bytes(png("pink", 0, (300, 200)))
    assert Image.open(io.BytesIO(shop.get(route).content)).size == (96, 64)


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
    assert (found["everlearn_learned_images_total",], found["everlearn_images",]) == (20, 40)
