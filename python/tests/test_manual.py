"""Keeps the manual true: its links lead somewhere, and the README and the guide work as they are written.

Every fenced block of those two pages is one of these, and anything else fails:

    sh, python                      is run, in the page's order, and must succeed
    text, right after one of those  is all that it prints, where ... stands for anything; without it, nothing may be
    <!-- from PATH --> above it     is in that file, where ... stands for anything
    <!-- not run: WHY --> above it  is passed over
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Optional

import pytest

from conftest import ROOT, Home
from waiting import TIMEOUT

BLOCK = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```\n(?:```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable]}
NOT_CODE = {".git", ".mypy_cache", ".venv", "venv", "__pycache__", "bin", "build", "dist", "docs"}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


class Block(NamedTuple):
    where: str
    note: str
    language: str
    code: str
    output: Optional[str]


def blocks(page: Path) -> Iterator[Block]:
    text = page.read_text()
    assert not re.search("```|~~~", BLOCK.sub("", text)), f"{page.name} has a fenced block that this test cannot read"
    for found in BLOCK.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(f"{page.name}:{line}", found["note"] or "", *found.group("language", "code", "output"))


def elided(text: str) -> re.Pattern[str]:
    return re.compile(".*".join(re.escape(part.strip()) for part in text.split("...")), re.DOTALL)


def run(block: Block, folder: Path, env: dict[str, str]) -> None:
    assert block.language in INTERPRETERS, f"{block.where} cannot be run; say why in <!-- not run: WHY --> above it"
    script = folder / "bin" / "scripts" / f"block.{block.language[:2]}"
    script.write_text(block.code)
    command = [*INTERPRETERS[block.language], str(script)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=4 * TIMEOUT)
    assert done.returncode == 0, f"{block.where} failed:\n{done.stderr}"
    assert elided(block.output or "").fullmatch(done.stdout.strip()), f"{block.where} printed:\n{done.stdout}"


@pytest.fixture
def checkout(tmp_path: Path) -> Path:
    """The repository, with a bin/ of its own for the pages to write in."""
    folder = tmp_path / "checkout"
    (folder / "bin" / "scripts").mkdir(parents=True)
    for entry in ROOT.iterdir():
        if entry.name not in ("bin", ".git", "go.mod", "go.sum"):
            (folder / entry.name).symlink_to(entry)
    # Go caches a package by its folder, so an example imports hotpin's packages from where they were already built.
    for command in ["mod", "init", "checkout"], ["work", "init", ".", ROOT]:
        subprocess.run(["go", *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def home(empty_home: Home) -> Iterator[Home]:
    yield empty_home
    empty_home.hotpin("down", "--timeout=0s")


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_a_page_works_as_it_is_written(page: str, checkout: Path, home: Home) -> None:
    env = home.env | {"HOTPIN_PORT": "0", "PYTHONPATH": str(ROOT / "python")}
    ran = 0
    for block in blocks(ROOT / page):
        if block.note.startswith("from "):
            source = ROOT / block.note.removeprefix("from ")
            assert elided(block.code).search(source.read_text()), f"{block.where} is not in {source}"
        elif not block.note.startswith("not run: "):
            run(block, checkout, env)
            ran += 1
    assert ran > 0


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """Returns the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[str]:
    targets = re.findall(r'(?:\]\(|src="|srcset=")([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def leads_somewhere(link: str, origin: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = origin.parent / path if path else origin
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_somewhere() -> None:
    assert [(page.name, link) for page in PAGES for link in links(page) if not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page() -> None:
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()


def test_every_page_that_the_code_names_exists() -> None:
    mentions = set()
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = set(subfolders) - NOT_CODE
        for path in (Path(folder, name) for name in names):
            if path.is_file():
                found = re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="ignore"))
                mentions |= {(str(path.relative_to(ROOT)), link) for link in found}
    assert mentions
    assert [(path, link) for path, link in sorted(mentions) if not leads_somewhere(link, ROOT / "README.md")] == []
