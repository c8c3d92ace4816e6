"""The times of the cases, as Markdown."""

from cases import BY_HAND, CAPTURED, COPY, OURS, READ, SINTER, STEPWISE, THEIRS, Case, markdown_table
from modelled import modelled

PYTORCH = "PyTorch"
COMPILED = "torch.compile"
PEERS = (OURS, THEIRS, STEPWISE, BY_HAND, COPY, READ, "CUB", "cuBLAS", PYTORCH, COMPILED)
METHOD = """Times are microseconds a call between CUDA events: the median of 7 batches of about 20 ms.
All is in float unless it says otherwise, without TF32. `copy` is a device copy that moves the least bytes that the case
can, and `cuBLAS` is the bare product, with no epilogue. PyTorch is eager, and runs afterwards in its own process.
`our kernel` and `cuBLAS and stages` are the two sides that SINTER_PRODUCTS forces. In brackets is the modelled time
of an H100 replaying a graph, with a cuBLAS call as 3."""


def target_of(case: Case) -> tuple[str, str, float] | None:
    """The target in words, the peer that it names, and the least speed over that peer's."""
    if COPY in case.runs:
        return "90% of a copy", COPY, 0.9
    if THEIRS in case.runs:
        figures = modelled(case)
        if figures and figures[SINTER].launches < figures[THEIRS].launches:
            return "1.5 times cuBLAS and stages", THEIRS, 1.5
        return "within 3% of the better side", min(OURS, THEIRS, key=lambda side: case.runs[side].seconds), 1 / 1.03
    if "cuBLAS" in case.runs:
        return "within 3% of cuBLAS", "cuBLAS", 1 / 1.03
    if "attention" in case.name:
        return ("70% of PyTorch", PYTORCH, 0.7) if "float16" in case.name else ("level with PyTorch", PYTORCH, 1)
    if case.name.startswith("conv"):
        return "70% of PyTorch", PYTORCH, 0.7
    if "conv2d" in case.name:
        return "faster than PyTorch", PYTORCH, 1
    if case.name.endswith(" step" + CAPTURED):
        return "10 times PyTorch", PYTORCH, 10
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


def time_cell(case: Case, name: str) -> str:
    if name not in case.runs:
        return ""
    model = modelled(case).get(name)
    return f"{case.runs[name].seconds * 1e6:.1f}" + (f" ({model.microseconds:.1f})" if model else "")


def timed_report(gpu: str, cases: list[Case]) -> str:
    columns = [SINTER, *(peer for peer in PEERS if any(peer in case.runs for case in cases))]
    rows = [
        [f"`{case.name}`", case.shape()] + [time_cell(case, name) for name in columns] + judge(case) for case in cases
    ]
    verdicts = [row[-1] for row in rows]
    summary = f"{gpu}. Targets: {verdicts.count('met')} met, {verdicts.count('**missed**')} missed."
    table = markdown_table(["Case", "Sizes", *columns, "Target", "Speed over the peer's", "Verdict"], rows)
    return f"{summary}\n\n{METHOD}\n\n{table}"


def rehearsal_report(cases: list[Case]) -> str:
    rows = [[f"`{case.name}`", case.shape(), ", ".join(case.runs)] for case in cases]
    warning = "The cases ran at tiny sizes through a launcher, where times mean nothing, so none is given."
    return f"{warning}\n\n{markdown_table(['Case', 'Sizes', 'Ran'], rows)}"
