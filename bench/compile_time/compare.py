#!/usr/bin/env python3
"""Prints the CPU seconds that some training programs take to compile, beside an earlier commit.

Usage: compare.py COMMIT [ROUNDS]. Each program is compiled with the headers of that commit, with today's, and with
today's as a program that links sinter::prebuilt is. The compilations take turns, and the least time of each counts.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import cpu_seconds

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = [*sorted((ROOT / "bench/compile_time/programs").glob("*.cpp")), ROOT / "examples/transformer.cpp"]
COMPILERS = ["g++ -O2 -fopenmp", "nvcc -O2 -arch=sm_90 -Xcompiler=-fopenmp -x cu"]
PREBUILT = ["-DSINTER_PREBUILT=1", "-DSINTER_PREBUILT_float"]


def main() -> None:
    commit = sys.argv[1]
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    with tempfile.TemporaryDirectory() as folder:
        headers = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "include"])
        subprocess.run(["tar", "-x", "-C", folder], input=headers, check=True)
        variants = [[f"-I{folder}/include"], [f"-I{ROOT}/include"], [f"-I{ROOT}/include", *PREBUILT]]
        print(f"| Program | Compiler | {commit} | Headers alone | Share | With sinter::prebuilt | Share |")
        print("| --- | --- | --: | --: | --: | --: | --: |")
        for compiler in (line.split() for line in COMPILERS if shutil.which(line.split()[0])):
            for program in PROGRAMS:
                command = [*compiler, "-std=c++20", "-c", str(program), "-o", f"{folder}/program.o"]
                times = [[cpu_seconds([*command, *flags]) for flags in variants] for _ in range(rounds)]
                earlier, alone, prebuilt = (min(each) for each in zip(*times, strict=True))
                print(
                    f"| {program.stem} | {compiler[0]} | {earlier:.1f} | {alone:.1f} | {alone / earlier:.2f} "
                    f"| {prebuilt:.1f} | {prebuilt / earlier:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
