"""Deploys of a project that has 2 GiB of weights."""

from __future__ import annotations

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

from peers.verdict import report

from . import memory
from .command import Command
from .timing import GIB, MIB, Turn, medians, noise, once

SHARDS, SHARD_SIZE = 8, GIB // 4
_MODEL = """\
from pathlib import Path


def predict():
    return [{version}, sum(shard.stat().st_size for shard in Path(__file__).parent.glob("*.bin"))]
"""


def _deploying(command: Command, project: Path, shards: int) -> Turn:
    """Makes a project, and returns a turn that changes one line of it and deploys it."""
    project.mkdir()
    for shard in range(shards):
        noise(SHARD_SIZE, shard).tofile(project / f"weights-{shard}.bin")
    versions = itertools.count()

    def deploy() -> object:
        command.run("deploy", f"{project}/model.py:predict", "--name", project.name)
        return json.loads(command.run("call", project.name))

    def turn() -> list[float]:
        (project / "model.py").write_text(_MODEL.format(version=(version := next(versions))))
        return [once(deploy, [version, shards * SHARD_SIZE])]

    return turn


def deploys(stack: contextlib.ExitStack) -> bool:
    folder, command = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="large-"))), Command(stack)
    heavy, light = _deploying(command, folder / "heavy", SHARDS), _deploying(command, folder / "light", 0)
    [first] = heavy()
    with_weights, without = medians(heavy, light, rounds=3)
    members = json.loads(command.run("status", "--json"))["members"]
    most, name = max((memory.peak(member["pid"]), member["name"]) for member in members)
    return all([
        report(
            f"Deploying 2 GiB of weights, in {first:.1f} s: {name} is the largest member, with {most / MIB:.0f} MiB",
            "at most 256", most <= 256 * MIB,
        ),
        report(
            f"Deploying a one-line edit: {with_weights:.2f} s with the weights, and {without:.2f} s with none",
            "at most 1 s more", with_weights <= without + 1,
        ),
    ])
