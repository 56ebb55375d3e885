"""A DAG of three steps with a model in the middle, beside the same code in one process."""

from __future__ import annotations

import contextlib
import io

import hotpin

from .timing import at_most, medians, repeated


def beside_one_process(stack: contextlib.ExitStack) -> bool:
    from PIL import Image
    from sklearn.datasets import load_sample_image

    from . import steps

    cluster = stack.enter_context(hotpin.local())
    declare = cluster.function(min_replicas=1, max_replicas=1)
    resize, segment, render = declare(steps.resize), declare(steps.Segment), declare(steps.render)
    remote, model = cluster.dag(lambda jpeg: render(segment(resize(jpeg))), name="pipeline"), steps.Segment()
    Image.fromarray(load_sample_image("china.jpg")).save(file := io.BytesIO(), "JPEG")
    photograph = file.getvalue()

    def here() -> bytes:
        return steps.render(model(steps.resize(photograph)))

    expected = here()
    ours, theirs = medians(repeated(lambda: remote(photograph), expected), repeated(here, expected), rounds=9)
    return at_most(1.07, "An image pipeline of three steps", ours, "one process", theirs)
