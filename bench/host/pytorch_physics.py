"""The step of sinter_physics.cpp, in PyTorch."""

import math

import torch
from pytorch_policy import network
from pytorch_work import Step, Work, either, values
from torch import Tensor
from torch.nn import functional


def physics_work(is_compiled: bool, inner_count: int, edge_count: int, hidden: int) -> Work:
    inner, edges, known = values(1, inner_count, 2), values(2, edge_count, 2), values(3, edge_count, 1)

    def make_step() -> Step:
        u = network(5, 2, hidden, 1)
        optimizer = torch.optim.Adam(u.parameters(), fused=True)

        def loss_of(u_t: Tensor, u_xx: Tensor) -> Tensor:
            return (u_t - u_xx / math.pi**2).square().mean() + functional.mse_loss(u(edges), known)

        # The compiler takes torch.func, but not a backward pass that is differentiated again.
        def by_transforms() -> Tensor:
            def total_slope(points: Tensor) -> tuple[Tensor, Tensor]:
                slopes = torch.func.grad(lambda p: u(p).sum())(points)
                return slopes[:, 0].sum(), slopes

            curvatures, slopes = torch.func.grad(total_slope, has_aux=True)(inner)
            return loss_of(slopes[:, 1], curvatures[:, 0])

        def by_backward_passes() -> Tensor:
            points = inner.detach().requires_grad_()
            (slopes,) = torch.autograd.grad(u(points).sum(), points, create_graph=True)
            (curvatures,) = torch.autograd.grad(slopes[:, 0].sum(), points, create_graph=True)
            return loss_of(slopes[:, 1], curvatures[:, 0])

        forward = either(is_compiled, by_transforms, by_backward_passes).step

        def step() -> Tensor:
            loss = forward()
            optimizer.zero_grad()
            loss.backward(inputs=list(u.parameters()))
            optimizer.step()
            return loss

        return step

    checked = make_step()
    return Work(make_step(), lambda: torch.stack([checked() for _ in range(4)]), needs_gradients=True)
