"""The budgets of the cases that hold products."""

from cases import OURS, READ, SINTER, THEIRS
from modelled import Modelled
from work import Work

CUBLAS_CALL_MICROSECONDS = 3
# How far a modelled time may move from its recorded figure, either way, before that must be written again.
DRIFT = 1.04
FEW_ROWS_ALLOWANCE = 1.3
# Reading fewer weights than this takes little longer than an empty launch.
LEAST_JUDGED_BYTES = 1 << 20
LEAST_LOAD_WIDTH = 15
# Each vector of quantised weights comes with a load of its scale.
LEAST_QUANTIZED_LOAD_WIDTH = 9


def figures_of(works: dict[str, Work]) -> dict[str, Modelled]:
    figures = {}
    call = max(CUBLAS_CALL_MICROSECONDS, works[READ].total("estimate_ns") / 1000 if READ in works else 0)
    for name in (SINTER, OURS, THEIRS, READ):
        if work := works.get(name):
            microseconds = work.total("estimate_ns") / 1000 + call * work.count("gemm")
            figures[name] = Modelled(work.launches(), round(microseconds, 2))
    return figures


def drift_faults(found: dict[str, Modelled], recorded: dict[str, Modelled]) -> list[str]:
    faults = []
    for name, now in found.items():
        before = recorded.get(name, Modelled(0, 0))
        is_near = before.microseconds / DRIFT <= now.microseconds <= before.microseconds * DRIFT
        if now.launches != before.launches or not is_near:
            faults.append(f"{name} is {now}, but modelled.json has {before}")
    return faults


def side_faults(works: dict[str, Work], has_norm: bool = False, is_quantized: bool = False) -> list[str]:
    """What is wrong with running our kernel by default, where it does. A norm has passes of its own before any
    weight is read, so it is held to what it replaces."""
    work, figures = works[SINTER], figures_of(works)
    if THEIRS not in works or work.count("gemm") > 0:
        return []
    time = figures[SINTER].microseconds
    limits = {}
    if READ in works and works[READ].distinct_bytes() >= LEAST_JUDGED_BYTES and not has_norm:
        over_read = time / figures[READ].microseconds
        limits[f"{over_read:.2f} times the modelled time of a read"] = over_read > FEW_ROWS_ALLOWANCE
        least_width = LEAST_QUANTIZED_LOAD_WIDTH if is_quantized else LEAST_LOAD_WIDTH
        limits[f"loads of {work.load_width():.1f} bytes"] = work.load_width() < least_width
    else:
        limits["slower in the model than what it replaces"] = time > figures[THEIRS].microseconds
    return [fault for fault, is_broken in limits.items() if is_broken]


def cells_of(figures: dict[str, Modelled]) -> list[str]:
    """The side that runs, then the launches and the time of each side, then the time of a read."""
    sides = [f"{figures[name].launches}, {figures[name].microseconds:.1f}" for name in (OURS, THEIRS)]
    chosen = "ours" if figures[SINTER] == figures[OURS] else "cuBLAS" if figures[SINTER] == figures[THEIRS] else "both"
    return [chosen, *sides, f"{figures[READ].microseconds:.1f}" if READ in figures else ""]
