"""What the examples do beyond the steps of the guide, which test_manual.py runs."""

import io
import json
import shutil
import subprocess
import sys
import urllib.request

import pytest
from PIL import Image

import hotpin
from conftest import ROOT

EXAMPLES = ROOT / "examples"


def post(home, function, body):
    endpoint = home.cluster_file()
    headers = {"Authorization": "Bearer " + endpoint["token"], "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"{endpoint['http']}/v1/call/{function}"
    return opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers))


@pytest.mark.slow
def test_digits(home):
    home.deploy(EXAMPLES / "digits/digits.py")
    samples = EXAMPLES / "digits/samples.jsonl"
    assert json.load(post(home, "classify", json.loads(samples.read_text().split()[2]))) == 7
    assert "an image is 64 numbers" in home.refused("call", "classify", "[1]")


@pytest.mark.slow
def test_wine(home, tmp_path):
    project = shutil.copytree(EXAMPLES / "wine", tmp_path / "wine")
    subprocess.run([sys.executable, "-m", "wine.train"], cwd=project / "src", check=True)
    home.deploy("wine.model:Cultivar", cwd=project)
    shutil.rmtree(project)
    wine = {"alcohol": 14.2, "flavanoids": 3.1, "color_intensity": 5.6, "hue": 1.0, "proline": 1065}
    assert json.load(post(home, "Cultivar", wine))["cultivar"] == 0


def test_images(home):
    photo = io.BytesIO()
    Image.new("RGB", (640, 480), "red").save(photo, "PNG")
    home.deploy(EXAMPLES / "images/hotpin.yaml")
    preview = Image.open(io.BytesIO(home.hotpin("call", "preview", "@-", input=photo.getvalue()).stdout))
    assert preview.size == (256, 128)
    assert (preview.getpixel((64, 64)), preview.getpixel((192, 64))) == ((255, 0, 0), (0, 0, 0))
    assert 'preview failed at step "decode"' in home.refused("call", "preview", "@-", input=b"?")


def test_stream(home):
    home.deploy(EXAMPLES / "stream/words.py")
    events = post(home, "words", "one two")
    assert events.headers["Content-Type"] == "text/event-stream"
    assert events.read() == b'data: "one"\n\ndata: "two"\n\nevent: end\n\n'


@pytest.mark.slow
def test_go_function(home, tmp_path):
    build = ["env", "CGO_ENABLED=0", "go", "build", "-o", tmp_path / "wordcount", "./examples/gofunction"]
    subprocess.run(build, cwd=ROOT, check=True)
    home.deploy(tmp_path / "wordcount")
    with home.connect() as cluster:
        count, shout = cluster.lookup("wordcount"), cluster.function(str.upper)
        both = cluster.dag(lambda text: count(shout(text)), name="both")
        assert count(shout.submit("a a")) == both("a a") == {"A": 2}
        assert count(shout.submit("a " * 50_000)) == {"A": 50_000}
        with pytest.raises(hotpin.Invalid, match="cannot unmarshal number"):
            count(1)


def test_program(home):
    home.deploy(EXAMPLES / "program/reverse")
    with home.connect() as cluster:
        inputs = [b"stressed", b"ab" * 100_000] + [b"%d" % n for n in range(2000)]
        assert list(cluster.lookup("reverse").map(inputs)) == [data[::-1] for data in inputs]
        assert cluster.result(cluster.enqueue("reverse", b"job")) == b"boj"
    assert "it takes one argument" in home.refused("call", "reverse")


def test_protobuf(home, tmp_path):
    protos = (ROOT / "proto").glob("hotpin/v1/*.proto")
    subprocess.run(["protoc", f"--proto_path={ROOT / 'proto'}", f"--python_out={tmp_path}", *protos], check=True)
    client = [sys.executable, EXAMPLES / "protobuf/client.py", home.path / "cluster.json"]
    assert subprocess.check_output(client, env={"PYTHONPATH": str(tmp_path)}) == b"42\n"
