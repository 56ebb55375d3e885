"""Decides which files of a folder go in a bundle.

The hotpin command has the same rules in internal/code/bundle, and the cases in its testdata/rules.txt hold both.
"""

from __future__ import annotations

import codecs
import collections
import json
import os
import re
import struct
import zlib
from pathlib import Path
from typing import Iterable, NamedTuple, Optional

from .._worker import missing_files as hints
from .patterns import Pattern, escape, parse_pattern

IGNORE_FILE = ".hotpinignore"
RECORD = hints.RECORD

_GIT, _BUILT_IN, _HOTPIN = range(3)  # A rule of a later rank overrides one of an earlier rank.
_RECORDED_PER_RULE = 50
_STATE_LOCK = "hotpin.lock"
_STATE_NAMES = (_STATE_LOCK, "token", "cluster.json", "dashboard.html", "cache", "hashes", "locks", "logs", "venvs")
_BACKUP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"  # It begins a gzip stream with no name or time.
# A backup begins with the size of a BackupPart, its format, and then its entries, left_out, pieces, more or end.
_BACKUP_START = re.compile(rb"\x02\x08.|[\x80-\xff]*[\x00-\x7f]\x08.[\x12\x1a\x22\x28]", re.DOTALL)
_CLUSTER_FILE_START = re.compile(rb'\{\s*"address":\s*"[^"]*",\s*"http":\s*"[^"]*",\s*"token":')
_BLOB_STORE_MARKER = re.compile("hotpin-store-[A-Z2-7]{26}")
_BOLT_MAGIC = b"\xed\xda\x0c\xed"


class Exclusion(NamedTuple):
    """A file, or a whole folder, that a rule keeps out. Adding the line to the ignore file brings it back."""

    path: str
    rule: str
    line: str = ""  # It is empty if nothing brings the path back.
    ignore_file: str = ""


class Listing(NamedTuple):
    files: dict[str, Path]  # The keys are paths in the bundle.
    exclusions: list[Exclusion]


def project_root(folder: Path) -> Optional[Path]:
    """Returns the nearest folder, from this one upwards, that has a pyproject.toml or a setup.py."""
    return _nearest(folder, "pyproject.toml", "setup.py")


def walk(folder: Path, prefix: str = "") -> Listing:
    """Lists a folder under the rules. The prefix, such as "package/", is its place in the bundle."""
    return _Lister(folder, prefix).listing


def find_exclusion(folder: Path, file: str, prefix: str = "") -> Optional[Exclusion]:
    """Returns why `walk` would leave out one file of a folder, or None if it would not."""
    return next(iter(_Lister(folder, prefix, only=file).listing.exclusions), None)


def record(exclusions: Iterable[Exclusion]) -> bytes:
    """Returns the content of the bundle's file RECORD. Of each rule's paths, it keeps those nearest the root."""
    counts: collections.Counter[str] = collections.Counter()
    recorded = []
    for exclusion in sorted(exclusions, key=lambda each: each.path.count("/")):
        counts[exclusion.rule] += 1
        if counts[exclusion.rule] <= _RECORDED_PER_RULE:
            recorded.append(exclusion._asdict())
    return json.dumps(recorded).encode()


class _Rule(NamedTuple):
    """A pattern and where it came from. A rule's paths are from the top folder, and have a slash before them."""

    pattern: Pattern
    rank: int
    folder: str  # The folder of the rule's ignore file.
    name: str  # How messages describe the rule.

    def reaches_into(self, folder: str) -> bool:
        """Is like Pattern.reaches_into, but false for .gitignore, since git never looks inside an ignored folder."""
        return self.rank == _HOTPIN and self.pattern.reaches_into(folder[len(self.folder):])


_BUILT_IN_RULES = [
    _Rule(pattern, _BUILT_IN, "", f"the rule on {what}")
    for line, what in [(".*", "hidden files"), ("__pycache__", "__pycache__")] if (pattern := parse_pattern(line))
]


def _read_rules(rules: list[_Rule], top: Path, folder: str) -> list[_Rule]:
    """Returns the rules with those of a folder's own ignore files added. The last that matches a path decides."""
    rules = list(rules)
    for rank, name in (_GIT, ".gitignore"), (_HOTPIN, IGNORE_FILE):
        file = f"{folder}/{name}"[1:]
        data = (top / file).read_bytes() if (top / file).is_file() else b""
        encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        for line in re.split("[\r\n]", data.decode(encoding, "replace")):
            if pattern := parse_pattern(line):
                rules.append(_Rule(pattern, rank, folder, f"`{line.strip()}` in {file}"))
    return sorted(rules, key=lambda rule: rule.rank)


def _excluding(rules: list[_Rule], path: str, is_dir: bool, inherited: Optional[_Rule] = None) -> Optional[_Rule]:
    """Returns the rule that leaves a path out. Inherited is the rule that left out the path's folder."""
    for rule in reversed(rules):
        if rule is inherited:
            return rule
        if rule.pattern.matches(path[len(rule.folder):], is_dir):
            if not rule.pattern.negated:
                return rule
            if not inherited or rule.reaches_into(path.rpartition("/")[0]):
                return None
    return None


def _is_reincluded_within(rules: list[_Rule], folder: str, excluded: _Rule) -> bool:
    """Returns whether a rule overrides the one that left a folder out, for something inside that folder."""
    return any(rule.pattern.negated and rule.reaches_into(folder) for rule in rules[rules.index(excluded) + 1:])


def _without_rules_against(rules: list[_Rule], folder: str) -> list[_Rule]:
    """Returns the rules less those of ignore files that leave out a folder which the user has asked for."""
    while excluded := _excluding([rule for rule in rules if rule.rank != _BUILT_IN], folder, True):
        rules = [rule for rule in rules if rule is not excluded]
    return rules


def _is_requested(rules: list[_Rule], path: str, is_dir: bool) -> bool:
    """Returns whether IGNORE_FILE has a "!" line for a path, for a folder that holds it, or for something in it."""
    for rule in (rule for rule in rules if rule.rank == _HOTPIN and rule.pattern.negated):
        up = path[len(rule.folder):]
        if rule.pattern.matches(up, is_dir) or (is_dir and rule.reaches_into(path)):
            return True
        while up := up.rpartition("/")[0]:
            if rule.pattern.matches(up, True):
                return True
    return False


class _Lister:
    def __init__(self, root: Path, prefix: str, only: Optional[str] = None) -> None:
        self.root, self.prefix, self.only = Path(os.path.abspath(root)), prefix, only
        bundle_root = [self.root, *self.root.parents][min(prefix.count("/"), len(self.root.parents))]
        self.top = _nearest(self.root, ".git") or project_root(self.root) or bundle_root
        self.base = ""  # The root as rules see it.
        self.listing = Listing({}, [])
        rules = _BUILT_IN_RULES
        for name in self.root.relative_to(self.top).parts:
            rules = _read_rules(rules, self.top, self.base)
            self.base += "/" + name
            rules = _without_rules_against(rules, self.base)
        self.walk("", rules, None, [self.root])

    def walk(self, folder: str, rules: list[_Rule], inherited: Optional[_Rule], above: list[Path]) -> None:
        """Lists a folder, whose path begins with a slash. It follows links, unless one leads to a folder above."""
        rules = _read_rules(rules, self.top, self.base + folder)
        under_link = any(map(os.path.islink, above[1:]))
        for name in sorted(os.listdir(above[-1])) if self.only is None else [self.only.split("/")[len(above) - 1]]:
            path, origin = f"{folder}/{name}", above[-1] / name
            is_dir, place = os.path.isdir(origin), self.prefix + path[1:]
            excluded = _excluding(rules, self.base + path, is_dir, inherited)
            if excluded and not (is_dir and _is_reincluded_within(rules, self.base + path, excluded)):
                if name != "__pycache__":
                    self.listing.exclusions.append(Exclusion(place, excluded.name, *self.remedy(path, excluded)))
            elif rule := _unconditional_rule(origin):
                self.listing.exclusions.append(Exclusion(place, rule))
            elif (under_link or origin.is_symlink()) and (rule := self.excluding_target(path, is_dir, rules)):
                self.listing.exclusions.append(Exclusion(place, rule, *self.remedy(path)))
            elif os.path.isfile(origin):
                self.listing.files[place] = origin
            elif is_dir and path[1:] != self.only and not any(map(origin.samefile, above)):
                self.walk(path, rules, excluded, [*above, origin])

    def excluding_target(self, link: str, is_dir: bool, in_force: list[_Rule]) -> Optional[str]:
        """Names the rule that leaves out what a link leads to in the project, unless the link is brought back."""
        target, top = Path(os.path.realpath(f"{self.root}{link}")), os.path.realpath(self.top)
        is_in_project = os.path.exists(target) and target.is_relative_to(top)
        if not is_in_project or _is_requested(in_force, self.base + link, is_dir):
            return None
        rules, path, excluded, parts = _BUILT_IN_RULES, "", None, target.relative_to(top).parts
        for depth, name in enumerate(parts, 1):
            rules = _read_rules(rules, self.top, path)
            path += "/" + name
            if f"{self.base}/".startswith(path + "/"):
                rules = _without_rules_against(rules, path)
            else:
                excluded = _excluding(rules, path, is_dir or depth < len(parts), excluded)
        if not excluded or (is_dir and _is_reincluded_within(rules, path, excluded)):
            return None
        return f"{excluded.name}, since it is a link to {path[1:]}"

    def remedy(self, path: str, rule: Optional[_Rule] = None) -> tuple[str, str]:
        folder = max(self.base, rule.folder, key=len) if rule and rule.rank == _HOTPIN else self.base
        return "!" + escape((self.base + path)[len(folder) + 1:]), f"{folder}/{IGNORE_FILE}"[1:]


def _nearest(folder: Path, *names: str) -> Optional[Path]:
    folder = Path(os.path.abspath(folder))
    return next((up for up in (folder, *folder.parents) if any(os.path.exists(up / name) for name in names)), None)


def _unconditional_rule(path: Path) -> Optional[str]:
    """Returns the rule for what is never part of a function, whatever the ignore files say."""
    if os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta"):
        return "the rule on virtual environments"
    in_state_folder = path.name in _STATE_NAMES and os.path.exists(path.parent / _STATE_LOCK)
    if in_state_folder or (_is_state(path) if os.path.isfile(path) else _holds_state(path)):
        return "the rule on hotpin's own state and backups"
    return None


def _holds_state(folder: Path) -> bool:
    """Recognises a state folder, or a folder of blobs."""
    try:
        return any(name == _STATE_LOCK or _BLOB_STORE_MARKER.fullmatch(name) for name in os.listdir(folder))
    except OSError:
        return False


def _is_state(path: Path) -> bool:
    """Recognises a store, a backup or a cluster file by its content, since users choose their names."""
    try:
        with open(path, "rb") as file:
            head = file.read(4096)
            if head.startswith(_BACKUP_HEADER):
                return bool(_BACKUP_START.match(zlib.decompressobj(wbits=31).decompress(head, 16)))
            if head[16:20] != _BOLT_MAGIC:
                return bool(_CLUSTER_FILE_START.match(head))
            # A bbolt file has two meta pages. Each names a root page, whose first key is the first bucket's name.
            (size,) = struct.unpack_from("<I", head, 24)
            roots = [int.from_bytes(os.pread(file.fileno(), 8, meta + 32), "little") for meta in (0, size)]
            return any(os.pread(file.fileno(), 6, root * size + 32) == b"hotpin" for root in roots)
    except (OSError, OverflowError, struct.error, zlib.error):
        return False
