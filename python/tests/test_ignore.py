"""The rules on what goes in a bundle, by the cases that the hotpin command's tests run too."""

import json
from pathlib import Path

import pytest

from hotpin._deploy import ignore

SAMPLES = Path(__file__).parents[2] / "internal/code/bundle/testdata"
CASES = dict(case.strip().split("\n", 1) for case in (SAMPLES / "rules.txt").read_text("utf-8").split("\n== ")[1:])


def append(path, data=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        file.write(data)


@pytest.mark.parametrize("title", CASES)
def test_the_shared_cases(title, tmp_path):
    root, kept, excluded = tmp_path, set(), {}
    for line in CASES[title].splitlines():
        first, _, rest = line.partition(" ")
        path, _, why = rest.partition(" <= ")
        if first == "from":
            root = tmp_path / rest
        elif first in "+-":
            append(tmp_path / path)
            path = str((tmp_path / path).relative_to(root))
            kept.add(path) if first == "+" else excluded.update({path: why})
        elif first.endswith(":"):
            append(tmp_path / first[:-1], rest.removesuffix("$").encode() + b"\n")
        elif rest.startswith("< "):
            append(tmp_path / first, (SAMPLES / rest[2:]).read_bytes())
        else:
            (tmp_path / first).parent.mkdir(exist_ok=True)
            (tmp_path / first).symlink_to(rest.removeprefix("-> "))

    listing = ignore.walk(root)
    assert set(listing.files) == kept
    assert not any(ignore.find_exclusion(root, path) for path in kept)
    for path, why in excluded.items():
        found = ignore.find_exclusion(root, path)
        assert found in listing.exclusions
        assert why in f"{found.rule} => {found.line}{path[len(found.path):]} in {found.ignore_file}"


@pytest.mark.parametrize("encoding, newline", [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_an_ignore_file_is_read_however_it_was_saved(encoding, newline, tmp_path):
    (tmp_path / ".gitignore").write_bytes(f"é.env{newline}*.log{newline}".encode(encoding))
    for name in "é.env", "run.log", "main.py":
        append(tmp_path / name)
    assert list(ignore.walk(tmp_path, "app/").files) == ["app/main.py"]


def test_one_rule_does_not_crowd_the_others_out_of_the_record():
    images = [ignore.Exclusion(f"{number}.jpg", "images") for number in range(1000)]
    recorded = json.loads(ignore.record([*images, ignore.Exclusion("model/weights.bin", "weights")]))
    assert len(recorded) == 51 and recorded[-1]["path"] == "model/weights.bin"
