"""One replica of a function. An executor starts it, beside its own copy of the hotpin package."""

import os
import sys

if __name__ == "__main__":  # A child that multiprocessing spawns imports this file too.
    sys.path.insert(0, os.path.dirname(__file__))  # Python leaves that out if PYTHONSAFEPATH is set.
    from hotpin._core import shadowing

    shadowing.protect()
    from hotpin._worker.main import main

    main()
