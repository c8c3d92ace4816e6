"""The modelled times and the launches of the cases that hold products, as check_work.py last wrote them."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cases import CAPTURED, Case

PATH = Path(__file__).with_name("modelled.json")


@dataclass(frozen=True)
class Modelled:
    launches: int
    microseconds: float


def key_of(case: Case) -> str:
    """The model is of launches in a graph, so a captured case has the figures of the plain one."""
    return f"{case.name.removesuffix(CAPTURED)}: {case.shape()}"


@cache
def read_all() -> dict[str, dict[str, Modelled]]:
    stored = json.loads(PATH.read_text())
    return {key: {name: Modelled(*pair) for name, pair in runs.items()} for key, runs in stored.items()}


def modelled(case: Case) -> dict[str, Modelled]:
    """By contender."""
    return read_all().get(key_of(case), {})


def write_all(figures: dict[str, dict[str, Modelled]]) -> None:
    lines = [
        f"  {json.dumps(key)}: {json.dumps({name: [run.launches, run.microseconds] for name, run in runs.items()})}"
        for key, runs in figures.items()
    ]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    read_all.cache_clear()
