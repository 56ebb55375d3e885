"""How a script's functions and classes reach a worker, and behave there as they do in a process pool.

cloudpickle sends a function with a private copy of its globals, and overwrites a class each time that it arrives. This
package makes all that comes from one script share one `__main__` in the worker, whose state lasts from call to call.

Stored bundles and values name the public functions of `receiving` and `standard`, so those keep their names and
their arguments.
"""
