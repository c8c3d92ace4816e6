"""The sections of the report that run the cases: beside their peers in C++, and then beside PyTorch."""

import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cases import SINTER, Case, Run, parse_case
from report_file import Report, Section
from time_tables import COMPILED, PYTORCH, rehearsal_report, timed_report

START_SECONDS = 60
PYTORCH_SECONDS = 180


def split_output(output: str) -> tuple[list[dict[str, Any]], str]:
    """A program's lines of JSON, and all else that it or its launcher printed."""
    records, others = [], []
    for line in output.splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if isinstance(record, dict):
            records.append(record)
        else:
            others.append(line)
    return records, "\n".join(others)


@dataclass
class Measurements:
    report: Report
    has_launcher: bool
    # The limits on all the cases of a program, and on one case.
    seconds: float = 180
    silence: float = 45
    gpu: str = ""
    cases: list[Case] = field(default_factory=list)

    def is_timed(self) -> bool:
        return not self.has_launcher and "gpusim" not in self.gpu

    def run_program(self, section: Section, command: list[str]) -> None:
        described = self.report.run(f"{section.title} GPU", [*command, "describe"], START_SECONDS)
        if described.problem:
            return section.fail(f"The program {described.problem}.", described.output)
        self.gpu = split_output(described.output)[0][0]["gpu"]
        cases = self.run_parts(section, [*command, "time" if self.is_timed() else "rehearse"])
        self.cases += cases
        self.tabulate(section, cases)

    def run_parts(self, section: Section, command: list[str]) -> list[Case]:
        """A fault spoils a process's CUDA context for good, so a new process resumes at the next part."""
        cases: list[Case] = []
        first, end = 0, time.monotonic() + self.seconds
        while True:
            name = f"{section.title} from part {first}"
            outcome = self.report.run(name, [*command, str(first)], end - time.monotonic(), self.silence)
            records, messages = split_output(outcome.output)
            cases += [parse_case(record) for record in records if "runs" in record]
            parts = [record for record in records if "part" in record]
            if not outcome.problem:
                return cases
            if not parts:
                section.fail(f"The program {outcome.problem}. No part from number {first} on has run.", messages)
                return cases
            last = parts[-1]
            sizes = " x ".join(map(str, last["sizes"]))
            section.fail(f"In `{last['name']}`, {sizes}, the program {outcome.problem}.", messages)
            first = last["part"] + 1

    def tabulate(self, section: Section, cases: list[Case]) -> None:
        for case in cases:
            for disagreement in case.disagreements():
                section.fail(f"Wrong result. {disagreement}.")
        if not cases:
            return section.fail("No case gave a result.")
        section.say(timed_report(self.gpu, cases) if self.is_timed() else rehearsal_report(cases))
        compared = sum(sum(run.fingerprint is not None for run in case.runs.values()) > 1 for case in cases)
        section.say(f"Results were compared with a peer's in {compared} of these {len(cases)} cases.")

    def run_pytorch(self, section: Section, python: str) -> None:
        if not self.cases:
            return section.leave_out("there is no case to compare.")
        device = "cuda" if self.is_timed() else "cpu"
        probe = f"import torch; torch.zeros(1, device='{device}')"
        found = self.report.run("find PyTorch", [python, "-c", probe], START_SECONDS)
        if found.was_stopped:
            return section.leave_out(f"importing it {found.problem}.")
        if found.problem:
            return section.leave_out(f"set SINTER_REFERENCE_PYTHON to a Python that has PyTorch for `{device}`.")
        command = [python, str(Path(__file__).with_name("with_pytorch.py")), device]
        wanted = json.dumps([[case.name, case.sizes] for case in self.cases])
        outcome = self.report.run(PYTORCH, command, PYTORCH_SECONDS, given=wanted)
        if outcome.problem:
            return section.fail(f"PyTorch {outcome.problem}.", outcome.output)
        answer = split_output(outcome.output)[0][-1]
        section.say(f"PyTorch {answer['version']} ran on `{device}`.")
        cases = []
        for case, eager, compiled in zip(self.cases, answer["runs"], answer["compiled"], strict=True):
            runs = {SINTER: case.runs[SINTER], PYTORCH: Run(**eager)}
            cases.append(replace(case, runs=runs | ({COMPILED: Run(**compiled)} if compiled else {})))
        if answer["not_compiled"]:
            section.say(f"Some cases lack {COMPILED}: {answer['not_compiled']}")
        self.tabulate(section, cases)
