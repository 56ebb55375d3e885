"""One replica of a function. An executor starts it, beside its own copy of the hotpin package."""

from hotpin._worker.main import main

if __name__ == "__main__":  # A child that multiprocessing spawns imports this file too.
    main()
