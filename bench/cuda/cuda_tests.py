"""The section of the report that builds and runs as many of the Cuda tests as there is time for."""

import json
import re
from pathlib import Path

from builds import Builder, build_errors
from report_file import Section

# With less, no test would be built.
LEAST_SECONDS = 60
LISTING_SECONDS = 30
# Processes that share a GPU take turns on it, and each takes memory for its context.
MOST_AT_ONCE = 4
RESULT = re.compile(r"^ *\d+/\d+ Test +#\d+: (\S+) \.* *(?:\*\*\*)?(\w[^\n]*?) +[\d.]+ sec$", re.MULTILINE)


def is_built(command: list[str] | None, folder: Path) -> bool:
    """ctest lists no command for a missing program, unless a launcher or a script stands before it."""
    return command is not None and all(Path(word).exists() for word in command if word.startswith(f"{folder}/"))


def record_results(section: Section, output: str, names: list[str]) -> None:
    """Reads ctest's output, which may be cut short. What a failed test printed follows its result."""
    pieces = RESULT.split(output)
    results = list(zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True))
    section.say(f"{sum(result == 'Passed' for _, result, _ in results)} of {len(names)} tests passed.")
    for name, result, printed in results:
        if result not in ("Passed", "Skipped"):
            section.fail(f"`{name}`: {result}.", printed)
    if unfinished := sorted(set(names) - {name for name, _, _ in results}):
        section.verdict = "incomplete"
        section.say(f"Not built, or not finished in time: {', '.join(unfinished)}.")


def run_cuda_tests(builder: Builder, section: Section) -> None:
    report, folder = builder.report, builder.folder("tests")
    if report.seconds_left() < LEAST_SECONDS:
        return section.leave_out("too little time is left. SINTER_REPORT_SECONDS gives more.")
    configured = builder.configure("tests", "-DSINTER_BUILD_TESTS=ON")
    if re.search(r"needs\s+doctest", configured.output):
        return section.leave_out("doctest is not installed. `cmake --workflow --preset gather` fetches it elsewhere.")
    if configured.problem:
        return section.fail(f"CMake {configured.problem}.", configured.output)

    built = builder.build("tests", "cuda-tests")
    errors = build_errors(built.output)
    if errors or (built.problem and not built.was_stopped):
        section.fail(f"The build {built.problem or 'had errors'}.", errors or built.output)

    # The tests named work.* run the cases, which have sections of their own.
    ctest = [str(Path(builder.cmake).with_name("ctest")), "--test-dir", str(folder), "-L", "^cuda$", "-E", r"^work\."]
    listed = report.run("list tests", [*ctest, "--show-only=json-v1"], LISTING_SECONDS)
    if listed.problem:
        return section.fail(f"Listing the tests {listed.problem}.", listed.output)
    tests = json.JSONDecoder().raw_decode(listed.output, listed.output.index("{\n"))[0]["tests"]
    ready = "|".join(re.escape(test["name"]) for test in tests if is_built(test.get("command"), folder))
    options = [
        "-R",
        f"^({ready})$" if ready else "^$",
        "--output-on-failure",
        "-j",
        str(min(builder.jobs, MOST_AT_ONCE)),
    ]
    ran = report.run("tests", [*ctest, *options], report.seconds_left())
    record_results(section, ran.output, [test["name"] for test in tests])
    if ran.problem and not ran.was_stopped and not section.has_failed:
        section.fail(f"ctest {ran.problem}.", ran.output)
