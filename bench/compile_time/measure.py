#!/usr/bin/env python3
"""Prints the CPU seconds that compiling the two-layer network takes with Sinter and with Eigen, and what includes cost.

Usage: measure.py [EIGEN_INCLUDE_FOLDER]. The compilations take turns, and the least time of each counts.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUNDS = 3


def cpu_seconds(command: list[str]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.check_call(command)
    return used() - before


def main() -> None:
    eigen = sys.argv[1] if len(sys.argv) > 1 else "/usr/include/eigen3"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sinter.cpp").write_text("#include <sinter/sinter.hpp>\n")
        (folder / "eigen.cpp").write_text("#include <Eigen/Dense>\n")
        common = ["-std=c++20", "-c", "-o", str(folder / "out.o"), f"-I{HERE.parents[1] / 'include'}", f"-I{eigen}"]
        includes = (folder / "sinter.cpp", folder / "eigen.cpp")
        networks = (HERE / "with_sinter.cpp", HERE / "with_eigen.cpp")
        rows = [
            ("The include alone", "g++ -O2", includes),
            ("The network", "g++ -O0", networks),
            ("The network", "g++ -O2", networks),
        ]
        if shutil.which("nvcc"):
            rows.append(("The include alone", "nvcc -O2 -x cu -w", includes))

        print("| | Compiler | Sinter, seconds | Eigen, seconds |\n| --- | --- | --: | --: |")
        for title, compiler, sources in rows:
            rounds = [
                [cpu_seconds([*compiler.split(), *common, str(source)]) for source in sources] for _ in range(ROUNDS)
            ]
            ours, theirs = (min(times) for times in zip(*rounds, strict=True))
            print(f"| {title} | `{' '.join(compiler.split()[:2])}` | {ours:.1f} | {theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
