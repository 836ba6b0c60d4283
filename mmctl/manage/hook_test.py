"""`mmctl hook test`."""

import json
from collections.abc import Iterator

from mmclient import contract
from mmclient.contract import Json
from mmclient.text import inert, one_line
from mmctl.manage.check import for_each_file
from mmctl.manage.output import GREEN, RED, paint, place, show, show_json
from mmctl.stdio import warn


def test(files: list[str], as_json: bool) -> int:
    reports: list[Json] = []
    status = 0
    for report in for_each_file("_mm/hook_test", files):
        cases = report.setdefault("cases", [])
        reports.append(report)
        file = place(report["file"])
        failed = sum(not case["passed"] for case in cases)
        if report["error"]:
            status = contract.BAD_USAGE
        elif failed or not cases:
            status = max(status, contract.FAILED)
        if not cases and not report["error"]:
            warn(f"mmctl: {file} has no hookTests, so it proves nothing")
        if cases and not as_json:
            lines = [line for case in cases for line in _describe(case)]
            show(*lines, f"{file}: {len(cases) - failed} passed, {failed} failed")
    if as_json:
        show_json({"ok": not status, "files": reports})
    return status


def _describe(case: Json) -> Iterator[str]:
    if case["passed"]:
        yield f"{paint('✓', GREEN)} {one_line(case['name'])}"
        return
    yield f"{paint('✗ ' + case['name'], RED)}  {place(case['origin'])}"
    for difference in case["differences"]:
        yield f"    {one_line(difference['field'])}"
        yield f"      expected: {_literal(difference['expected'])}"
        yield f"      got:      {_literal(difference['got'])}"
    reason = f": {case['reason']}" if case["reason"] else ""
    decider = f"decided by {case['decidedBy']}" if case["decidedBy"] else "no hook or rule decided"
    yield f"    {one_line(decider + reason)}"


def _literal(value: object) -> str:
    return inert(json.dumps(value, ensure_ascii=False))
