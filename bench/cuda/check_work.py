#!/usr/bin/env python3
"""Prints the work of each case as tables, and fails where a case is over its budget.

Usage: check_work.py [--record] LAUNCHER PROGRAM, where LAUNCHER runs sinter-gpu-cases on a simulator that writes a
trace. With --record it first writes modelled.json again.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any

import modelled
import product_budgets
from cases import BY_HAND, CAPTURED, COPY, SINTER, STEPWISE, THEIRS, Case, markdown_table
from work import LAUNCHES, MULTIPROCESSORS, Work, count


@dataclass(frozen=True)
class Budget:
    fewest_blocks: int = MULTIPROCESSORS
    most_blocks: int = sys.maxsize
    most_bytes: float = 1.05
    most_requests: float = 1.05
    # A reduction's few loads of partial results are narrower than those of its input.
    least_width: float = 15.0
    least_useful: float = 0.95
    most_instructions: float = 1.25
    # Modelled, over that of a plain copy of the least bytes.
    most_time: float = 1.1


SQUARE, TALL, WIDE, ODD = "1024 x 1024", "65536 x 16", "16 x 65536", "1001 x 1003"
# Rows of a vocabulary and of ten classes; a matrix of four rows; and more than one wave of blocks reads at once.
LONG, SHORT, THIN, LARGE = "32 x 50257", "65536 x 10", "4 x 262144", "4096 x 1024"
# Where a case cannot meet the general budget, or does not yet, it is held to what it does now. Every entry that fits
# applies, in order; None fits every shape.
ALLOWANCES: list[tuple[tuple[str, ...], str | None, dict[str, Any]]] = [
    # An operand that is broadcast, or that stands twice, is asked for again. A transposed one is read in scalars.
    (("a * column + row",), None, {"most_requests": 1.55, "least_width": 11.9}),
    (("a + b.t()",), None, {"least_width": 6.3}),
    (("cosine similarity", "layer_norm"), None, {"most_requests": 2.05}),
    (("rms_norm",), None, {"most_requests": 1.55}),
    (("layer_norm(a + b)",), None, {"most_requests": 1.7}),
    # The parameters of short rows are asked for once by each warp.
    (("layer_norm",), TALL, {"most_requests": 1.1}),
    (("rms_norm",), TALL, {"most_requests": 1.05}),
    # Rows that are not held in registers are read once for each pass.
    (("softmax",), WIDE, {"most_requests": 1.55}),
    (("softmax",), LONG, {"most_requests": 1.55}),
    (("rms_norm",), WIDE, {"most_requests": 2.05}),
    (("layer_norm",), WIDE, {"most_requests": 2.85}),
    # Where blocks share a row, each pass has blocks of its own, and must fill the GPU by itself.
    (("softmax", "layer_norm"), WIDE, {"fewest_blocks": 3 * MULTIPROCESSORS}),
    (("rms_norm",), WIDE, {"fewest_blocks": 2 * MULTIPROCESSORS}),
    # Blocks that share a result fit the GPU at once, and a thin transpose leaves no thread idle.
    (("sum<0>(a)", "gradient norm"), LARGE, {"most_blocks": 4 * MULTIPROCESSORS}),
    (("a + b.t()",), WIDE, {"most_blocks": 1024}),
    # A row of the transposed operand is half a sector.
    (("a + b.t()",), THIN, {"most_blocks": 1024, "most_requests": 1.34, "least_useful": 0.749}),
    # Unaligned rows are read in scalars, and a sector that two warps share is asked for by both.
    (("a * column + row", "a + b.t()", "sum<0>(a)", "sum<1>(a)"), ODD, {"least_width": 3.8}),
    (("a * b + c in float16, unaligned",), None, {"least_width": 1.95, "most_requests": 1.17, "least_useful": 0.86}),
    (("a * column + row",), ODD, {"most_requests": 1.6}),
    (("sum<0>(a)",), ODD, {"most_requests": 1.11, "least_useful": 0.949}),
    (("a + b.t()",), ODD, {"most_requests": 1.1}),
    # A row stage takes vectors between the ends of an unaligned row, except in a pass that reads parameters.
    (("softmax",), ODD, {"most_requests": 1.55, "least_width": 11.3}),
    (("layer_norm",), ODD, {"most_requests": 3.1, "least_width": 5.2}),
    (("rms_norm",), ODD, {"most_requests": 2.1, "least_width": 4.9}),
    # Two threads take a short unaligned row in scalars, and so a quarter of a sector at a time.
    (("softmax",), SHORT, {"most_requests": 6.05, "least_width": 3.9, "least_useful": 0.249}),
]
# The cases whose modelled time is over the general budget, by shape. At these sizes a launch is half of a copy's time,
# so a merge between blocks or a second pass shows more than it would on large tensors.
SLOWER: dict[str, dict[str, float]] = {
    "a * b + c in float16, unaligned": {SQUARE: 1.25},
    "a * column + row": {SQUARE: 1.3, WIDE: 1.3, ODD: 1.45},
    "a + b.t()": {ODD: 1.75},
    "cosine similarity": {SQUARE: 1.35},
    "layer_norm": {SQUARE: 1.3, WIDE: 2.05, ODD: 1.95},
    "layer_norm(a + b)": {SQUARE: 1.25},
    "rms_norm": {SQUARE: 1.15, WIDE: 1.55, ODD: 1.55},
    "softmax": {WIDE: 1.65, ODD: 1.5, LONG: 1.8, SHORT: 2.2},
    "sum(a)": {SQUARE: 1.55, TALL: 1.55, WIDE: 1.55, ODD: 1.75},
    "sum(square(a - b))": {SQUARE: 1.2, TALL: 1.2, WIDE: 1.2, ODD: 1.45},
    "sum<0>(a)": {SQUARE: 2.2, TALL: 2.75, WIDE: 2.8, ODD: 3.15},
    "sum<1>(a)": {SQUARE: 2.05, TALL: 1.85, WIDE: 1.55, ODD: 2.35},
}


def budget_of(case: Case) -> Budget:
    name = case.name.removesuffix(" written out")
    budget = Budget(most_time=SLOWER.get(name, {}).get(case.shape(), Budget.most_time))
    for names, shape, changes in ALLOWANCES:
        if name in names and shape in (None, case.shape()):
            budget = replace(budget, **changes)
    return budget


def launch_faults(case: Case, work: Work) -> list[str]:
    faults = [f"an event of the kind {event['event']}" for event in work.events if event["event"] not in LAUNCHES]
    if not 1 <= work.launches() <= case.most_launches:
        faults.append(f"{work.launches()} launches")
    if work.total("local_accesses") > 0:
        faults.append("local memory")
    return faults


def judge_traffic(case: Case, works: dict[str, Work]) -> tuple[list[str], list[str]]:
    """The cells that describe a case's use of memory, and what is wrong with it."""
    work, budget = works[SINTER], budget_of(case)
    blocks = work.total("blocks")
    moved = work.distinct_bytes() / case.least_bytes
    requested = work.requested_bytes() / case.least_bytes
    width = work.load_width()
    useful = min(work.total("load_bytes", "store_bytes") / work.requested_bytes(), 1)
    instructions = work.total("instructions") / works.get(BY_HAND, work).total("instructions")
    time = work.total("estimate_ns") / works[COPY].total("estimate_ns")
    limits = {
        f"as many as {blocks} blocks": blocks > budget.most_blocks,
        f"{time:.3f} times the modelled time of a copy": time > budget.most_time,
        f"only {blocks} blocks": blocks < budget.fewest_blocks,
        f"{moved:.3f} times the least bytes": moved > budget.most_bytes,
        f"requests for {requested:.3f} times the least bytes": requested > budget.most_requests,
        f"loads of {width:.2f} bytes": width < budget.least_width,
        f"{useful:.1%} useful bytes": useful < budget.least_useful,
        f"{instructions:.2f} times the instructions": instructions > budget.most_instructions,
    }
    cells = [str(blocks), f"{moved:.2f}", f"{requested:.2f}", f"{width:.1f}", f"{useful:.0%}", f"{time:.2f}"]
    cells.append(f"{instructions:.2f}" if BY_HAND in works else "")
    stepwise = works.get(STEPWISE)
    cells.append(f"{stepwise.launches()}, {stepwise.distinct_bytes() / case.least_bytes:.1f}" if stepwise else "")
    return cells, [fault for fault, is_broken in limits.items() if is_broken]


def has_products(case: Case) -> bool:
    return case.least_bytes == 0 and not case.name.endswith(CAPTURED)


def main() -> int:
    records = sys.argv[1] == "--record"
    counted = count(sys.argv[2 if records else 1 :])
    if records:
        found = ((case, works) for case, works in counted if has_products(case))
        modelled.write_all({modelled.key_of(case): product_budgets.figures_of(works) for case, works in found})
    stages, sides, others, problems = [], [], [], []
    for case, works in counted:
        row = [f"`{case.name}`", case.shape(), str(works[SINTER].launches())]
        faults = launch_faults(case, works[SINTER])
        figures = product_budgets.figures_of(works)
        if has_products(case):
            faults += product_budgets.drift_faults(figures, modelled.modelled(case))
            faults += product_budgets.side_faults(
                works, has_norm="norm" in case.name, is_quantized="quantize" in case.name
            )
        if case.least_bytes > 0:
            cells, more_faults = judge_traffic(case, works)
            faults += more_faults
            stages.append(row + cells)
        elif THEIRS in works:
            sides.append(row[:2] + product_budgets.cells_of(figures))
        else:
            others.append([*row, str(works[STEPWISE].launches()) if STEPWISE in works else ""])
        problems += [f"{case.name}, {case.shape()}: {fault}" for fault in faults] + case.disagreements()

    titles = ["Case", "Sizes", "Launches"]
    traffic = ["Blocks", "Bytes", "Requests", "Load", "Useful", "Modelled time", "Instructions"]
    stages.sort(key=lambda row: row[0].strip("`"))
    print(markdown_table([*titles, *traffic, "One at a time"], stages), end="\n\n")
    print(markdown_table([*titles[:2], "Runs on", "Our kernel", "cuBLAS and stages", "Read"], sides), end="\n\n")
    print(markdown_table([*titles, "One at a time"], others))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems or not stages or not sides or not others else 0


if __name__ == "__main__":
    sys.exit(main())
