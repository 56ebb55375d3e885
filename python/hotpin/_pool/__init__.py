"""The parts of `Executor`: the queue of its tasks, the function that runs them, and the pickles between the two."""
