"""The times of the cases, as Markdown."""

from cases import BY_HAND, COPY, SINTER, STEPWISE, Case, markdown_table

PYTORCH = "PyTorch"
PEERS = (STEPWISE, BY_HAND, COPY, "CUB", "cuBLAS", PYTORCH)
METHOD = """Times are microseconds a call between CUDA events: the median of 7 batches of about 20 ms.
All is in float unless it says otherwise, without TF32. `copy` is a device copy that moves the least bytes that the case
can, and `cuBLAS` is the bare product, with no epilogue. PyTorch is eager, and runs afterwards in its own process."""


def target_of(case: Case) -> tuple[str, str, float] | None:
    """The target in words, the peer that it names, and the least speed over that peer's."""
    if COPY in case.runs:
        return "90% of a copy", COPY, 0.9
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
