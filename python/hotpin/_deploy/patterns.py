"""One line of an ignore file, in the syntax of .gitignore."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple, Optional

# A pattern is made of "**" as a whole name, runs of stars, character classes, escapes and single characters.
_TOKEN = re.compile(r"/\*\*+(?:/\*\*+)*(?:/|$)|\*+|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|\\.|.")
_CLASS_TOKEN = re.compile(r"\[:[a-z]+:\]|\\.|.")
_NAMED_CLASSES = {
    "-": "-", "[:alnum:]": "0-9A-Za-z", "[:alpha:]": "A-Za-z", "[:blank:]": r" \t", "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9", "[:graph:]": "!-~", "[:lower:]": "a-z", "[:print:]": " -~", "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r" \t-\r", "[:upper:]": "A-Z", "[:xdigit:]": "0-9A-Fa-f",
}


class Pattern(NamedTuple):
    negated: bool
    folders_only: bool
    folder: str  # The part that names folders with no wildcard, such as "/models" of "models/*.bin".
    expression: re.Pattern[str]

    def matches(self, path: str, is_dir: bool) -> bool:
        """Takes a path from the ignore file's folder, with a slash before it."""
        return (is_dir or not self.folders_only) and bool(self.expression.fullmatch(path))

    def reaches_into(self, folder: str) -> bool:
        """Returns whether the pattern names a folder on its way to something inside that folder."""
        ours, theirs = self.folder + "/", folder + "/"
        return bool(self.folder) and (ours.startswith(theirs) or theirs.startswith(ours))


@functools.lru_cache(maxsize=4096)  # The same ignore files are read for each module of a script.
def parse_pattern(line: str) -> Optional[Pattern]:
    """Returns None for a blank line, a comment, and a pattern that can match nothing."""
    text = line.strip(" \t")
    if text.endswith("\\") and text + " " in line:
        text += " "
    if not text or text.startswith("#"):
        return None
    negated, folders_only = text.startswith("!"), text.endswith("/")
    text = text.removeprefix("!").removesuffix("/")
    text = text.removeprefix("./").removeprefix("/") if "/" in text else "**/" + text
    expression = literal = folder = ""
    wild = False
    for token in _TOKEN.findall("/" + text):
        if token.startswith("/") and not wild:
            folder = literal
        if wildcard := _translate_wildcard(token):
            expression += wildcard
            wild = True
        else:
            expression += re.escape(token.removeprefix("\\"))
            literal += token.removeprefix("\\")
    try:
        return Pattern(negated, folders_only, folder, re.compile(expression, re.DOTALL))
    except re.error:
        return None


def _translate_wildcard(token: str) -> Optional[str]:
    """Returns a token's regular expression, or None if the token stands for itself."""
    if token.startswith("/**"):
        return "/(?:.*/)?" if token.endswith("/") else "/.+"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 1:
        start, members = ("[^/", token[2:-1]) if token[1] in "!^" else ("[", token[1:-1])
        parts = (_NAMED_CLASSES.get(member, re.escape(member[-1])) for member in _CLASS_TOKEN.findall(members))
        return start + "".join(parts) + "]"
    return None


def escape(path: str) -> str:
    """Returns the pattern that matches only this path."""
    return re.sub(r"[\\*?\[]| $", r"\\\g<0>", path)
