"""Answers the hotpin command's questions about a project, in JSON: hotpin_describe.py QUESTION ARGUMENTS.

It runs in the root of the project's bundle. ARGUMENTS is a JSON object, with the keywords of the function that answers.
"""

import os
import sys

QUESTIONS = {"options": ("hotpin._analysis.describe", "describe"), "imports": ("hotpin._analysis.survey", "survey")}


def main() -> None:
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(__file__))  # Python leaves that out if PYTHONSAFEPATH is set.
    from hotpin._core import shadowing

    shadowing.protect()
    import json

    module, function = QUESTIONS[sys.argv[1]]
    ask, arguments = getattr(__import__(module, fromlist=[function]), function), json.loads(sys.argv[2])
    with os.fdopen(os.dup(1), "w", encoding="ascii") as answer:
        os.dup2(2, 1)  # What the project's code prints must not mix with the answer.
        print("\n" + json.dumps(ask(**arguments)), file=answer)  # On its own line, since a site hook may have printed.
    os._exit(0)  # A plain exit would wait for any threads that the project's code has started.


if __name__ == "__main__":
    main()
