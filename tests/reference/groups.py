"""Prints the numbers that tests/optim/groups_test.cpp and grad_scaler_test.cpp expect of PyTorch."""

from typing import Any

import torch

schedulers = torch.optim.lr_scheduler


def vector(*values: float) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def run_groups(kind: Any, first: dict[str, Any], second: dict[str, Any], later: dict[str, Any]) -> None:
    """Two groups under a schedule. The first is frozen in steps 1 and 2, and the second changes before step 3."""
    a, b = vector(1, -2), vector(0.5, 3)
    optimizer = kind([a], **first)
    optimizer.add_param_group({"params": [b], **second})
    phases = [schedulers.LinearLR(optimizer, 0.25, total_iters=2), schedulers.CosineAnnealingLR(optimizer, 4)]
    schedule = schedulers.SequentialLR(optimizer, phases, [2])
    for step in range(6):
        a.requires_grad_(step not in (1, 2))
        if step == 3:
            optimizer.param_groups[1].update(later)
        optimizer.zero_grad()
        (a * b - 1).square().sum().backward()
        optimizer.step()
        schedule.step()
    print(kind.__name__, a.tolist() + b.tolist())


def run_scaler() -> None:
    """The scale doubles after two good steps, until the gradient overflows float16."""
    w = vector(1, -2)
    optimizer = torch.optim.Adam([w], lr=0.1)
    scaler = torch.amp.GradScaler("cpu", init_scale=8192, growth_interval=2)
    scales = []
    for _ in range(10):
        optimizer.zero_grad()
        scaler.scale(w.half().double().square().sum()).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_([w], 4)
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    print("GradScaler", scales, w.tolist(), optimizer.state[w]["step"].item())


if __name__ == "__main__":
    run_groups(torch.optim.SGD, {"lr": 0.01}, {"lr": 0.03, "momentum": 0.9}, {"momentum": 0.5, "nesterov": True})
    run_groups(torch.optim.AdamW, {"lr": 0.1}, {"lr": 0.03, "weight_decay": 0.5}, {"betas": (0.5, 0.9), "eps": 0.1})
    run_scaler()
