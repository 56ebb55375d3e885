"""One replica of a function. An executor starts it, beside its own copy of the hotpin package."""

from hotpin._worker.main import main

main()
