#!/usr/bin/env python3
"""Prints the work of each case of work.cu as a table, and fails where a case is over its budget.

Usage: check_work.py LAUNCHER PROGRAM, where LAUNCHER runs PROGRAM on a simulator that writes a trace.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]
SECTOR = 32
WARP = 32
LAUNCHES = ("kernel", "gemm", "graph")
MOST_BYTES = 1.05
MOST_INSTRUCTIONS = 1.25
LEAST_USEFUL = 0.95
# A reduction's few loads of partial results are narrower than those of its input.
LEAST_LOAD_WIDTH = 15.0


@dataclass
class Case:
    name: str
    most_launches: int
    least_bytes: int
    baseline: str
    wide_loads: bool
    events: list[Event]

    def total(self, *fields: str) -> int:
        return sum(event[field] for event in self.events if event["event"] == "kernel" for field in fields)

    def launches(self) -> int:
        kinds = [event["event"] for event in self.events]
        return kinds.count("graph") or sum(kind in LAUNCHES for kind in kinds)


def regions(events: list[Event]) -> list[list[Event]]:
    starts = [i for i, event in enumerate(events) if event["event"] == "start"]
    stops = [i for i, event in enumerate(events) if event["event"] == "stop"]
    return [events[start + 1 : stop] for start, stop in zip(starts, stops, strict=True)]


def run(command: list[str]) -> list[Case]:
    with tempfile.NamedTemporaryFile("r") as trace:
        environment = {**os.environ, "GPUSIM_SMS": "132", "GPUSIM_ORDER": "reverse", "GPUSIM_TRACE": trace.name}
        lines = subprocess.check_output(command, env=environment, text=True).splitlines()
        found = regions([json.loads(line) for line in trace])
    cases = []
    for line, events in zip(lines, found, strict=True):
        name, launches, least_bytes, baseline, wide = line.split("|")
        cases.append(Case(name, int(launches), int(least_bytes), baseline, wide == "1", events))
    return cases


def judge(case: Case, cases: dict[str, Case]) -> tuple[list[str], list[str]]:
    """The cells of a case's row, and what is wrong with it."""
    faults = [f"a {event['event']}" for event in case.events if event["event"] not in LAUNCHES]
    if not 1 <= case.launches() <= case.most_launches:
        faults.append(f"{case.launches()} launches")
    if case.total("local_accesses") > 0:
        faults.append("local memory")
    cells = [case.name, str(case.launches())]
    if case.least_bytes == 0:
        return [*cells, "", "", "", "", ""], faults

    moved = SECTOR * case.total("distinct_load_sectors", "distinct_store_sectors") / case.least_bytes
    width = case.total("load_bytes") / (WARP * case.total("loads"))
    useful = min(case.total("load_bytes", "store_bytes") / (SECTOR * case.total("load_sectors", "store_sectors")), 1)
    instructions = case.total("instructions") / cases[case.baseline or case.name].total("instructions")
    limits = {
        "too many bytes": moved > MOST_BYTES,
        "narrow loads": case.wide_loads and width < LEAST_LOAD_WIDTH,
        "uncoalesced accesses": useful < LEAST_USEFUL,
        "too many instructions": instructions > MOST_INSTRUCTIONS,
    }
    faults += [fault for fault, is_broken in limits.items() if is_broken]
    cells += [str(case.total("blocks")), f"{moved:.3f}", f"{width:.1f}", f"{useful:.0%}"]
    return [*cells, f"{instructions:.2f}" if case.baseline else ""], faults


def main() -> int:
    cases = {case.name: case for case in run(sys.argv[1:])}
    print(
        "| Case | Launches | Blocks | Bytes over the least | Bytes a load | Useful | Instructions over hand-written |"
    )
    print("| --- |" + " --: |" * 6)
    problems = []
    for case in cases.values():
        cells, faults = judge(case, cases)
        print("| " + " | ".join(cells) + " |")
        problems += [f"{case.name}: {fault}" for fault in faults]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
