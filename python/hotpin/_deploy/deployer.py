"""Deploys a script's functions."""

from __future__ import annotations

import contextlib
import logging
import os
from typing import Any, Iterable, Optional, Sequence

from .._core.request import Body
from .._dag import with_steps
from .._errors import Error, FunctionNotFound, Invalid
from .._function import Function
from .._script.settings import Setting
from .._session.session import Session
from . import process_state
from .bundle import Bundle
from .handoff_server import HandoffServer
from .names import Names
from .upload import upload

_log = logging.getLogger("hotpin")

_VERSIONS_KEPT = 10  # The cluster keeps so many versions of a function.


class Deployer:
    """Deploys functions through one session, and serves this process's state to their replicas."""

    def __init__(self, session: Session) -> None:
        self.names = Names(session)
        #: It is true if every function gets this process's state, as a pool's does. `local()` sets it.
        self.shares_process_state = False
        self._session = session
        self._servers: dict[int, HandoffServer] = {}  # By pid, since a forked child needs its own.

    def deploy(self, functions: Sequence[Function[Any]], canary: Optional[float] = None) -> None:
        deployed = with_steps(functions, lambda step: step._session is not self._session)
        for function, _ in deployed:
            self.names.check(function)
        bundle = Bundle(deployed)
        for missing in bundle.sources.missing_imports() if bundle.sources and not self.shares_process_state else ():
            _log.warning(
                "the script imports %s, which its functions cannot, since %s leaves it out; to send it, add the line "
                "`%s` to %s", missing.path, missing.rule, missing.line, missing.ignore_file,
            )
        self._send(bundle, [] if self.shares_process_state else None, canary_share=canary)
        for function, _ in deployed:
            function._session = self._session
            self.names.record(function)

    def deploy_pool(self, function: Function[Any], bundle: Bundle, settings: Iterable[Setting]) -> None:
        """Deploys a function that gets this process's state, and lasts only while some client holds it."""
        self._send(bundle, settings, temporary=True)
        function._session = self._session

    def versions(self, name: str) -> list[dict[str, Any]]:
        kept = self._session.ask_for("functions", Body("list_versions", name=name), missing=FunctionNotFound)
        return list(kept.get("functions", ()))

    def promote(self, name: str) -> None:
        self._ask(Body("promote", name=name))

    def rollback(self, name: str, to: Optional[int]) -> None:
        if to is not None and not (type(to) is int and 0 < to < 2**32):
            raise Invalid(f"to must be the number of a version, not {to!r}; cluster.versions({name!r}) lists them")
        self._ask(Body("rollback", name=name, to=to))

    def forget(self, name: str) -> None:
        """Drops what is remembered of a function that has been deleted."""
        self.names.forget(name)
        if server := self._servers.get(os.getpid()):
            server.forget(name)

    def await_exit(self, name: str) -> None:
        """Waits for those replicas of a deleted function that have this process's state."""
        if server := self._servers.get(os.getpid()):
            server.await_exit(name)

    def close(self) -> None:
        if server := self._servers.pop(os.getpid(), None):
            server.close()

    def _send(self, bundle: Bundle, settings: Optional[Iterable[Setting]], **fields: Any) -> None:
        """Deploys a bundle, with some more fields in each function.

        If settings is None, its replicas cannot ask for this process's state.
        """
        server, handoff, digest, deployed = None, None, None, []
        if settings is not None and bundle.sources:
            server = self._servers.get(os.getpid()) or self._servers.setdefault(os.getpid(), HandoffServer())
            key = server.publish(bundle.names, process_state.capture(bundle.sources, settings))
            handoff = {"address": server.address, "key": key}
        try:
            specs, files = bundle.contents(self._session.default_python, handoff)
            digest = upload(self._session, files) if files else None
            for spec in specs:
                spec.update(fields, bundle=None if "dag" in spec else digest)
            self._ask(Body("deploy", functions=specs))
            deployed = bundle.names
        finally:
            if server and handoff:
                server.commit(handoff["key"], digest or "", deployed)
        for name in deployed:
            if server and server.count_states(name) > _VERSIONS_KEPT:
                with contextlib.suppress(Error):  # This deploy has succeeded, and the next one asks again.
                    server.forget(name, but={version.get("bundle", "") for version in self.versions(name)})

    def _ask(self, body: Body) -> None:
        deployed = self._session.ask_for("deployed", body, missing=FunctionNotFound)
        for note in (*deployed.get("notes", ()), *deployed.get("warnings", ())):
            _log.warning("%s", note)
