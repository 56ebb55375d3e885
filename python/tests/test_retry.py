"""The rule by which a client turns to another scheduler. The Go client's tests read the same cases."""

import json
from typing import Any

import pytest

from conftest import ROOT
from hotpin._client.retry import MAX_SENDS, Verdict, decide

CASES = json.loads((ROOT / "internal/call/retry/testdata/failover.json").read_text())
REFUSED, LOST = ({"error": {"failover": failover}} for failover in ("FAILOVER_SAFE", "FAILOVER_MAY_REPEAT"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_shared_cases(case: dict[str, Any]) -> None:
    response = {"error": case["error"]} if case["error"] else {"success": True}
    verdict = decide(response, "call", 1, case["scheduler_gone"], case["streamed"])
    assert (verdict is not Verdict.FINAL, verdict is Verdict.RETRY) == (case["resend"], case["attempts_added"])


def test_a_request_is_sent_only_a_few_times() -> None:
    assert decide(LOST, "put", MAX_SENDS - 1, scheduler_gone=True, streamed=False) is Verdict.RETRY
    assert decide(LOST, "put", MAX_SENDS, scheduler_gone=True, streamed=False) is Verdict.FINAL


def test_a_rollback_is_sent_again_only_if_it_was_not_carried_out() -> None:
    assert decide(REFUSED, "rollback", 1, scheduler_gone=True, streamed=False) is Verdict.NOT_STARTED
    assert decide(LOST, "rollback", 1, scheduler_gone=True, streamed=False) is Verdict.FINAL
