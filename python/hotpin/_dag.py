"""DAGs, found by running a Python function on placeholders."""

from __future__ import annotations

import base64
import functools
import inspect
from typing import Any, Callable, Mapping, Optional, Sequence, Union, overload

from ._core import payloads
from ._errors import Invalid
from ._function import Function, interceptor
from ._store import pickled_refs, refuse_nested
from ._tracing.placeholders import TEXT, Tracer, misuse

Colocation = Union[bool, Sequence[Function[Any]]]


class Dag(Function[Any]):
    def __init__(self, name: str, body: Callable[..., Any], colocate: Colocation, store_as: Optional[str]) -> None:
        super().__init__(name, body)
        self._accept = payloads.AS_EITHER  # A step may be a program, which cannot read pickles.
        self._definition, self._signature = body, inspect.signature(body)
        self._colocate, self._store_as = colocate, store_as

    def local(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(_call_locally, args, kwargs)

    def __repr__(self) -> str:
        return f"<hotpin DAG {self.name}>"

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        bound = self._signature.bind(*args, **kwargs)  # The cluster knows its arguments only by position.
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def _run(self, intercept: Optional[Callable[..., Any]], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        token = interceptor.set(intercept)
        try:
            return self._definition(*args, **kwargs)
        finally:
            interceptor.reset(token)

    def _trace(self) -> tuple[dict[str, Any], list[Function[Any]]]:
        """Returns the JSON form of a hotpin.v1.Dag, and the function of each of its steps."""
        steps: dict[str, dict[str, Any]] = {}
        functions: list[Function[Any]] = []
        tracer = Tracer(Function)

        def as_input(value: object) -> dict[str, object]:
            return tracer.source(value) or _constant(value)

        def add_step(function: Function[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
            if isinstance(function, Dag):
                return function._definition(*args, **kwargs)
            if function._timeout is not None or function._routing:
                raise Invalid(f"a step has no options of its own; set them on {function.name}, or on the DAG's call")
            tracer.check_step(function.name)
            earlier = sum(other.name == function.name for other in functions)
            name = f"{function.name}#{earlier + 1}" if earlier else function.name
            inputs = [*map(as_input, args), *(as_input(value) | {"keyword": k} for k, value in kwargs.items())]
            steps[name] = {"name": name, "function": function.name, "inputs": inputs}
            functions.append(function)
            return tracer.placeholder(step=name)

        parameters = self._signature.parameters.values()
        if any(p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters):
            raise Invalid(f"the DAG {self.name} must have plain parameters, with no *, *args or **kwargs")
        arguments = [tracer.placeholder(argument=i + 1) for i in range(len(parameters))]
        result = tracer.source(tracer.run(lambda: self._run(add_step, arguments, {})))
        if not result or "step" not in result:
            raise Invalid(
                f"the DAG {self.name} must return the result of one step; to return several, add a step that takes them"
            )
        together = functions if self._colocate is True else self._colocate or ()
        called = {name: (f.name, f._deployed.name) for name, f in zip(steps, functions)}
        colocate = [name for name in steps if any(f.name in called[name] for f in together)]
        # The cluster refuses these, which are not steps.
        colocate += [f.name for f in together if not any(f.name in names for names in called.values())]
        dag = {"steps": list(steps.values()), "result": result["step"], "colocate": colocate}
        return dag | {"store_as": self._store_as or "", "arguments": len(parameters)}, functions


def with_steps(
    functions: Sequence[Function[Any]], wanted: Callable[[Function[Any]], bool]
) -> list[tuple[Function[Any], Optional[dict[str, Any]]]]:
    """Returns the functions, and the wanted ones that their DAGs call, each once. A DAG comes with its JSON form."""
    found: dict[Function[Any], Optional[dict[str, Any]]] = {}
    for function in functions:
        definition, steps = function._trace() if isinstance(function, Dag) else (None, [])
        deployed = (step._deployed for step in steps)
        found.update((each, None) for each in deployed if each._target is not None and wanted(each))
        found[function._deployed] = definition
    return list(found.items())


def _call_locally(function: Function[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    token = interceptor.set(None)
    try:
        return function.local(*args, **kwargs)
    finally:
        interceptor.reset(token)


def _constant(value: object) -> dict[str, object]:
    """Returns the JSON form of a hotpin.v1.Input."""
    is_json = payloads.survives_json(value)
    data = payloads.to_json(value) if is_json else _pickle(value)
    if TEXT.encode() in data:
        raise misuse("makes text of an argument or of a step's result")
    return {"json": data.decode()} if is_json else {"pickle": base64.b64encode(data).decode()}


def _pickle(constant: object) -> bytes:
    from ._pickles import dumps

    remedy = "pass it as an argument of the DAG, or use its value"
    with pickled_refs() as refs:
        try:
            data = dumps(constant)
        except Invalid:  # The constant holds a placeholder.
            raise
        except Exception as cause:  # The constant cannot be pickled, as when it is a future.
            raise Invalid(f"a DAG's step has a constant that cannot be stored ({cause}); {remedy}") from cause
        if refs:
            try:
                refuse_nested("a step", constant)
            except Invalid:
                raise Invalid(f"a DAG's step has a Ref as a constant or in one; {remedy}") from None
    return data


@overload
def dag(body: Callable[..., Any], /, *, name: Optional[str] = None, colocate: Colocation = False,
        store_as: Optional[str] = None) -> Function[Any]: ...


@overload
def dag(*, name: Optional[str] = None, colocate: Colocation = False,
        store_as: Optional[str] = None) -> Callable[[Callable[..., Any]], Function[Any]]: ...


def dag(body: Any = None, /, *, name: Optional[str] = None, colocate: Colocation = False,
        store_as: Optional[str] = None) -> Any:
    """Marks a DAG: each call of a function in its body is a step, which runs once its arguments are ready.

    colocate: the functions whose steps should run on one node, or True for all.
    store_as: the key of the cluster's store under which each result is also put.
    """
    if body is None:
        return functools.partial(dag, name=name, colocate=colocate, store_as=store_as)
    marked = Dag(name or body.__name__, body, colocate, store_as)
    marked._name_is_inferred = not name
    return marked
