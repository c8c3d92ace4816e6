"""The builds that the report makes for itself."""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from processes import Outcome
from report_file import Report, Section

SOURCE = Path(__file__).resolve().parents[2]
CONFIGURE_SECONDS = 120
# Of the time that is left, so that a slow compiler leaves some for running what it has built.
BUILD_SHARE = 0.7
BUILD_ERROR = re.compile(r"\berror\b.*:|undefined reference|^FAILED:|\*\*\* .*Error \d|Killed")


@dataclass
class Builder:
    report: Report
    cmake: str
    initial_cache: Path
    jobs: int

    def folder(self, name: str) -> Path:
        return self.report.path.resolve().with_name(name)

    def uses_ninja(self, name: str) -> bool:
        cache = self.folder(name) / "CMakeCache.txt"
        return "CMAKE_GENERATOR:INTERNAL=Ninja" in cache.read_text() if cache.exists() else bool(shutil.which("ninja"))

    def configure(self, name: str, *options: str) -> Outcome:
        """It downloads nothing: without a network, each attempt can take its whole time limit."""
        generator = "Ninja" if self.uses_ninja(name) else "Unix Makefiles"
        command = [self.cmake, "-S", str(SOURCE), "-B", str(self.folder(name)), "-G", generator]
        command += ["-C", str(self.initial_cache), "-DFETCHCONTENT_FULLY_DISCONNECTED=ON", *options]
        return self.report.run(f"configure {name}", command, CONFIGURE_SECONDS)

    def build(self, name: str, target: str) -> Outcome:
        """Builds all that it can, past any error."""
        command = [self.cmake, "--build", str(self.folder(name)), "--target", target, "--parallel", str(self.jobs)]
        command += ["--", "-k", "0"] if self.uses_ninja(name) else ["--", "-k"]
        return self.report.run(f"build {name}", command, BUILD_SHARE * self.report.seconds_left())


def build_errors(output: str) -> str:
    return "\n".join(line for line in output.splitlines() if BUILD_ERROR.search(line))


@dataclass
class Programs:
    """What bench/cuda/CMakeLists.txt writes into programs.json."""

    paths: dict[str, str] = field(default_factory=dict)
    launcher: list[str] = field(default_factory=list)
    no_cuda_reason: str = ""

    def command(self, name: str, section: Section) -> list[str] | None:
        """The command that runs a program. If it was not built, the section fails."""
        if Path(self.paths[name]).exists():
            return [*self.launcher, self.paths[name]]
        section.fail(f"`{name}` was not built.")
        return None


def build_programs(builder: Builder, section: Section) -> Programs:
    folder = builder.folder("programs")
    outcome = builder.configure("programs", "-DSINTER_BUILD_EXAMPLES=ON", "-DSINTER_GPU_REPORT_PROGRAMS=ON")
    if outcome.problem:
        section.fail(f"CMake {outcome.problem}.", outcome.output)
        return Programs(no_cuda_reason="the build could not be configured")
    programs = Programs(**json.loads((folder / "programs.json").read_text()))
    probe_log = folder / "cuda_probe.log"
    if str(probe_log) in programs.no_cuda_reason:
        section.fail(f"{programs.no_cuda_reason}.", probe_log.read_text(errors="replace"))
    elif programs.no_cuda_reason:
        section.leave_out(f"{programs.no_cuda_reason}.")
    else:
        for path in programs.paths.values():  # An earlier run's program must not stand in for one that fails to build.
            Path(path).unlink(missing_ok=True)
        section.say(*(f"Built with {tools}." for tools in re.findall(r"sinter: building with (.*)", outcome.output)))
        outcome = builder.build("programs", "gpu-report-programs")
        if outcome.problem:
            section.fail(f"The build {outcome.problem}.", build_errors(outcome.output) or outcome.output)
    return programs
