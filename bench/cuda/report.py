#!/usr/bin/env python3
"""Times sinter-gpu-cases beside its peers, and writes a report in Markdown.

A missed target is not a failure. A contender that gives another result is.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from cases import BY_HAND, SINTER, STEPWISE, Case, Run, markdown_table, run_cases

PYTORCH = "PyTorch"
PEERS = (STEPWISE, BY_HAND, "copy", "CUB", "cuBLAS", PYTORCH)
TITLE = "# Sinter on a GPU\n\n"
METHOD = """Times are microseconds a call between CUDA events: the median of 7 batches of about 20 ms.
All is in float, without TF32. `copy` is a device copy that moves the least bytes that the case can, and `cuBLAS` is the
bare product, with no epilogue. PyTorch is eager, and runs afterwards in its own process."""


def add_pytorch(python: str, device: str, cases: list[Case]) -> str:
    """Adds PyTorch's runs to the cases, if that Python has it for the device, and returns a sentence on that."""
    probe = f"import torch; torch.zeros(1, device='{device}')"
    if subprocess.run([python, "-c", probe], capture_output=True).returncode != 0:
        return f"PyTorch was left out: set SINTER_REFERENCE_PYTHON to a Python that has it for `{device}`."
    command = [python, str(Path(__file__).with_name("with_pytorch.py")), device]
    wanted = json.dumps([[case.name, case.sizes] for case in cases])
    answer = json.loads(subprocess.check_output(command, input=wanted, text=True))
    for case, run in zip(cases, answer["runs"], strict=True):
        case.runs[PYTORCH] = Run(**run)
    return f"PyTorch {answer['version']} ran on `{device}`."


def target_of(case: Case) -> tuple[str, str, float] | None:
    """The target in words, the peer that it names, and the least speed over that peer's."""
    if "copy" in case.runs:
        return "90% of a copy", "copy", 0.9
    if "cuBLAS" in case.runs:
        return "within 3% of cuBLAS", "cuBLAS", 1 / 1.03
    if case.name == "two-layer step, captured":
        return "5 times PyTorch", PYTORCH, 5
    return None


def judge(case: Case) -> list[str]:
    """The cells for a case's target, its speed over the peer's, and the verdict."""
    if (target := target_of(case)) is None:
        return ["", "", ""]
    words, peer, least = target
    if peer not in case.runs:
        return [words, "", "not measured"]
    speed = case.runs[peer].seconds / case.runs[SINTER].seconds
    return [words, f"{speed:.2f}", "met" if speed >= least else "**missed**"]


def timed_report(gpu: str, cases: list[Case]) -> str:
    columns = [SINTER, *(peer for peer in PEERS if any(peer in case.runs for case in cases))]
    rows = [
        [f"`{case.name}`", case.shape()]
        + [f"{case.runs[name].seconds * 1e6:.1f}" if name in case.runs else "" for name in columns]
        + judge(case)
        for case in cases
    ]
    verdicts = [row[-1] for row in rows]
    summary = f"{gpu}. Targets: {verdicts.count('met')} met, {verdicts.count('**missed**')} missed."
    table = markdown_table(["Case", "Sizes", *columns, "Target", "Speed over the peer's", "Verdict"], rows)
    return f"{summary}\n\n{METHOD}\n\n{table}"


def rehearsal_report(cases: list[Case]) -> str:
    rows = [[f"`{case.name}`", case.shape(), ", ".join(case.runs)] for case in cases]
    warning = "The cases ran at tiny sizes through a launcher, where times mean nothing, so none is given."
    return f"{warning}\n\n{markdown_table(['Case', 'Sizes', 'Ran'], rows)}"


def measure(program: str, launcher: list[str], python: str) -> tuple[str, list[str]]:
    """The report, and the results that differ."""
    gpu, cases = run_cases([*launcher, program, "rehearse"])
    is_timed = not launcher and "gpusim" not in gpu
    if is_timed:
        gpu, cases = run_cases([program, "time"])
    note = add_pytorch(python, "cuda" if is_timed else "cpu", cases)
    problems = [problem for case in cases for problem in case.disagreements()]
    agreement = "\n".join(f"- **Wrong result.** {problem}" for problem in problems)
    body = timed_report(gpu, cases) if is_timed else rehearsal_report(cases)
    return (
        f"{body}\n\n{note}\n\n{agreement or 'The results agree. Those of whole networks are not compared.'}",
        problems,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--program", help="the path of sinter-gpu-cases")
    source.add_argument("--no-gpu", metavar="REASON", help="why there is no such program")
    parser.add_argument("--python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--launcher", nargs=argparse.REMAINDER, default=[], help="a command to run the program through")
    arguments = parser.parse_args()

    arguments.output.unlink(missing_ok=True)
    problems: list[str] = []
    if arguments.program:
        report, problems = measure(arguments.program, arguments.launcher, arguments.python)
    else:
        report = f"Nothing ran: {arguments.no_gpu}. Without a GPU times mean nothing, so none is given."
    arguments.output.write_text(f"{TITLE}{report}\n")
    print(f"{report}\n\nThe report is in {arguments.output}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
