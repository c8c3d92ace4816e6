"""Writes printing.txt: arrays, and what NumPy prints for them.

Each case is a line `case TYPE RANK SIZES... COUNT VALUES...`, the printed text, and a line `end`. The array holds
the values over and over. `--random N` makes a longer run of random cases, for `--output` somewhere else; the test
reads the file that the variable SINTER_PRINTING_CASES names, if it is set.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

Case = tuple[str, tuple[int, ...], Sequence[float]]

REALS = ("float16", "float32", "float64")
NAN, INF = float("nan"), float("inf")

REAL_ROWS = (
    [1, 2, 3],
    [0, -0.0],
    [-1.5, 20.25, 0.125],
    [0.1, 1 / 3, 2 / 3],
    [0.00012345678, 0.1],
    [0.999999999, 0.001953125],
    [1e-4, 1e-3],
    [9e-5, 1e-3],
    [1e-5, 1 / 3],
    [1, 1000],
    [1, 1001],
    [999, 998],
    [1000, 998],
    [0, 6e-8, -6e4],
    [NAN],
    [INF, -INF],
    [NAN, 1],
    [-INF, 1, NAN],
    [NAN, -12.5, INF],
    [NAN, 1e-5, -INF],
)
WIDE_ROWS = ([999999, 5000], [1e6, 5000], [99999999, 1e7], [1e8, 1e7], [1e-45, 3.4e38])
DOUBLE_ROWS = ([1e100, 1.5], [5e-324, 1.25], [-1.7976931348623157e308, 1e-99], [12345678.123456789, 23456.5])
SCALARS = (0, -0.0, 1, -2.5, 1 / 3, 1e-4, 9e-5, 999, 1000, 2**-14, 2**-6, 65504, NAN, -INF)
WIDE_SCALARS = (999999, 1e6, 1.5e15, 1e16)
EMPTY_SHAPES = ((0,), (0, 3), (2, 0, 3))
SHAPES = ((1, 1), (2, 3), (2, 2, 2), (2, 1, 2, 2), (1, 2, 1, 2, 2), (40,), (2, 30), (1, 2, 26))
LARGE_SHAPES = ((1001,), (40, 50), (6, 200), (200, 6), (7, 7, 30), (2, 1, 1, 600), (1, 7, 1, 2, 80))


def chosen_cases() -> Iterator[Case]:
    for name in REALS:
        wide = name != "float16"
        for row in REAL_ROWS + (WIDE_ROWS if wide else ()) + (DOUBLE_ROWS if name == "float64" else ()):
            yield name, (len(row),), row
        for value in SCALARS + (WIDE_SCALARS if wide else ()):
            yield name, (), [value]
    for shape in EMPTY_SHAPES + SHAPES + LARGE_SHAPES:
        yield "int32", shape, [1, -2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
    yield "uint8", (1000,), [0, 1, 2]
    yield "uint8", (3,), [0, 65, 255]
    yield "uint8", (), [65]
    yield "int64", (3,), [-(2**63), 0, 2**63 - 1]
    yield "int64", (), [-(2**63)]
    yield "bool", (), [1]
    yield "bool", (), [0]
    yield "bool", (2,), [1]
    yield "bool", (2, 14), [1, 0, 0]
    yield "bool", (1002,), [1, 0, 0, 1, 0]
    # Elements that a summary hides have no say in the format.
    yield "float32", (1002,), [1, 2, 3, 1e-9, NAN, 1e9, 4, 5, 6]
    yield "float32", (2, 12), [0.5, 1 / 3, -7]
    yield "float64", (40, 40), [-1e-5, 1 / 3, 7]


def random_cases(count: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    for index in range(count):
        shape = tuple(int(size) for size in random.integers(1, 4, size=random.integers(0, 3)))
        name = REALS[index % 3]
        decades = {"float16": 4, "float32": 9, "float64": 12}[name]
        values = random.normal(size=int(np.prod(shape))) * 10.0 ** random.integers(-decades, decades)
        if random.random() < 0.3:
            values = np.array([float(f"{value:.{random.integers(0, 4)}e}") for value in values])
        yield name, shape, values.tolist()


def record(name: str, shape: tuple[int, ...], values: Sequence[float]) -> str:
    pattern = np.array(values, dtype=name)
    spelled = [repr(float(value) if name in REALS else int(value)) for value in pattern]
    head = " ".join(["case", name, str(len(shape)), *map(str, shape), str(len(spelled)), *spelled])
    return f"{head}\n{np.resize(pattern, shape)!s}\nend\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, default=30)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_suffix(".txt"))
    options = parser.parse_args()
    cases = [*chosen_cases(), *random_cases(options.random)]
    options.output.write_text(f"NumPy {np.__version__}\n" + "".join(record(*case) for case in cases))


if __name__ == "__main__":
    main()
