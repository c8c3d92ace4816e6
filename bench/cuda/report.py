#!/usr/bin/env python3
"""Checks and times Sinter on a GPU, and writes a report in Markdown, a section at a time.

A section that fails to build, crashes, hangs or gives a wrong result is recorded, and the others go on. The exit status
is then 1. A case that is slower than its peer is not a failure.
"""

import argparse
import re
import shutil
import signal
import sys
from pathlib import Path

from builds import Builder, Programs, build_programs
from case_sections import Measurements
from cuda_tests import run_cuda_tests
from report_file import Report, Section, quoted

CHECK_SECONDS = 90
GOOD_ACCURACY = r"test accuracy: (9[6-9]|100)\.\d%"
NO_GPU = "there is no usable GPU, and SINTER_CUDA_LAUNCHER is not set"
REHEARSAL = "**This was a rehearsal through a launcher or on a simulator. It is no measurement of a GPU.**"


def nothing_ran(reason: str) -> str:
    return f"**Nothing ran: {reason}.** Without a GPU times mean nothing, so none is given."


def check(report: Report, section: Section, command: list[str], expected: str = "") -> None:
    outcome = report.run(section.title, command, CHECK_SECONDS)
    if outcome.problem:
        section.fail(f"The program {outcome.problem}.", outcome.output)
    elif not re.search(expected, outcome.output):
        section.fail(f"Wrong result. The output does not match `{expected}`.", outcome.output)
    else:
        section.say(quoted(outcome.output))


def run_programs(report: Report, programs: Programs, python: str) -> Measurements:
    """What shows that the GPU computes correctly comes first, in case the time runs out."""
    for title, name, arguments, expected in [
        ("Driver and GPUs", "sinter-doctor", [], ""),
        ("Demo", "digits", ["--gpu"], GOOD_ACCURACY),
        ("Agreement with Host", "sinter-gpu-agreement", [], ""),
    ]:
        with report.section(title) as section:
            if command := programs.command(name, section):
                check(report, section, command + arguments, expected)
    measurements = Measurements(report, has_launcher=bool(programs.launcher))
    for title, name in [("Networks", "sinter-gpu-steps"), ("Single expressions", "sinter-gpu-stages")]:
        with report.section(title) as section:
            if command := programs.command(name, section):
                measurements.run_program(section, command)
    with report.section("Beside PyTorch") as section:
        measurements.run_pytorch(section, python)
    return measurements


def whole_report(builder: Builder, python: str) -> str:
    """Builds and runs everything, and returns the note for the summary."""
    report, programs = builder.report, Programs(no_cuda_reason="the build failed")
    with report.section("Build") as section:
        programs = build_programs(builder, section)
    if programs.no_cuda_reason:
        return nothing_ran(programs.no_cuda_reason)
    if list(programs.paths) == ["sinter-doctor"]:
        with report.section("Driver and GPUs") as section:
            section.verdict = "no GPU"
            if command := programs.command("sinter-doctor", section):
                section.say(quoted(report.run(section.title, command, CHECK_SECONDS).output))
        return nothing_ran(NO_GPU)
    measurements = run_programs(report, programs, python)
    with report.section("Cuda tests") as section:
        run_cuda_tests(builder, section)
    return "" if measurements.is_timed() else REHEARSAL


def cases_only(report: Report, launcher: list[str], program: str, python: str) -> str:
    measurements = Measurements(report, has_launcher=bool(launcher))
    with report.section("Cases") as section:
        measurements.run_program(section, [*launcher, program])
    with report.section("Beside PyTorch") as section:
        measurements.run_pytorch(section, python)
    return "" if measurements.is_timed() else REHEARSAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--initial-cache", type=Path, help="build every section beside the output, with these settings")
    source.add_argument("--program", help="run only the cases, in this sinter-gpu-cases")
    source.add_argument("--no-gpu", metavar="REASON", help="why there is no such program")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="the time for the whole report")
    parser.add_argument("--jobs", type=int, default=1, help="how many compilers to run at once")
    parser.add_argument("--cmake", default=shutil.which("cmake"), help="the path of cmake, with ctest beside it")
    parser.add_argument("--python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--launcher", nargs=argparse.REMAINDER, default=[], help="a command to run --program through")
    arguments = parser.parse_args()

    for ending in (signal.SIGTERM, signal.SIGHUP):  # As an exception, these also stop the program that is running.
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    report = Report(arguments.output, arguments.seconds)
    if arguments.initial_cache:
        note = whole_report(Builder(report, arguments.cmake, arguments.initial_cache, arguments.jobs), arguments.python)
    elif arguments.program:
        note = cases_only(report, arguments.launcher, arguments.program, arguments.python)
    else:
        note = nothing_ran(arguments.no_gpu)
    return report.conclude(note)


if __name__ == "__main__":
    sys.exit(main())
