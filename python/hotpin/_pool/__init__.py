"""The pool behind `Executor` and joblib's backend: a queue of tasks, the function that runs them, and their pickles."""
