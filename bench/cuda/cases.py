"""Reads what sinter-gpu-cases prints."""

import json
import math
import subprocess
from dataclasses import dataclass
from typing import Any

SINTER = "Sinter"
STEPWISE = "one at a time"
BY_HAND = "by hand"
COPY = "copy"
READ = "read"
# The two sides of a product.
OURS = "our kernel"
THEIRS = "cuBLAS and stages"
CAPTURED = ", captured"


@dataclass
class Run:
    fingerprint: float | None
    seconds: float


@dataclass
class Case:
    name: str
    sizes: list[int]
    most_launches: int
    least_bytes: int
    runs: dict[str, Run]

    def shape(self) -> str:
        return " x ".join(map(str, self.sizes))

    def disagreements(self) -> list[str]:
        """The contenders whose result is not Sinter's, or not a number."""
        expected = self.runs[SINTER].fingerprint
        return [
            f"{self.name}, {self.shape()}: {name} gives {run.fingerprint} where Sinter gives {expected}"
            for name, run in self.runs.items()
            if expected is not None
            and run.fingerprint is not None
            and not math.isclose(run.fingerprint, expected, rel_tol=1e-4)
        ]


def parse_case(fields: dict[str, Any]) -> Case:
    runs = {name: Run(**run) for name, run in fields.pop("runs").items()}
    return Case(**fields, runs=runs)


def run_cases(command: list[str], environment: dict[str, str] | None = None) -> tuple[str, list[Case]]:
    """The description of the GPU, and the cases."""
    header, *lines = map(json.loads, subprocess.check_output(command, env=environment, text=True).splitlines())
    return header["gpu"], [parse_case(line) for line in lines if "runs" in line]


def markdown_table(titles: list[str], rows: list[list[str]]) -> str:
    """The first column is text, and the others are numbers."""
    rule = ["---"] + ["--:"] * (len(titles) - 1)
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [titles, rule, *rows])
