"""Runs the cases on a simulator that writes a trace, and reads their work from that."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cases import Case, run_cases

Event = dict[str, Any]
SECTOR = 32
WARP = 32
MULTIPROCESSORS = 132
LAUNCHES = ("kernel", "gemm", "graph")


@dataclass
class Work:
    """What the simulator saw while one contender ran once."""

    events: list[Event]

    def total(self, *fields: str) -> int:
        return sum(event[field] for event in self.events if event["event"] == "kernel" for field in fields)

    def count(self, kind: str) -> int:
        return sum(event["event"] == kind for event in self.events)

    def launches(self) -> int:
        return self.count("graph") or sum(map(self.count, LAUNCHES))

    def load_width(self) -> float:
        return self.total("load_bytes") / (WARP * self.total("loads"))

    def distinct_bytes(self) -> int:
        return SECTOR * self.total("distinct_load_sectors", "distinct_store_sectors")

    def requested_bytes(self) -> int:
        return SECTOR * self.total("load_sectors", "store_sectors")


def regions(events: list[Event]) -> Iterator[Work]:
    starts = [i for i, event in enumerate(events) if event["event"] == "start"]
    stops = [i for i, event in enumerate(events) if event["event"] == "stop"]
    return (Work(events[start + 1 : stop]) for start, stop in zip(starts, stops, strict=True))


def count(command: list[str]) -> list[tuple[Case, dict[str, Work]]]:
    with tempfile.NamedTemporaryFile("r") as trace:
        # In reverse order the simulator runs work at once, and so inside its region.
        settings = {"GPUSIM_SMS": str(MULTIPROCESSORS), "GPUSIM_ORDER": "reverse", "GPUSIM_TRACE": trace.name}
        _, cases = run_cases([*command, "count"], {**os.environ, **settings, "GPUSIM_LT": "on"})
        found = regions([json.loads(line) for line in trace])
    return [(case, {name: next(found) for name in case.runs}) for case in cases]
