"""The update of sinter_policy.cpp, in PyTorch."""

import torch
from pytorch_networks import fill
from pytorch_work import Step, Work, either, values
from torch import Tensor, nn
from torch.nn import functional


def network(seed: int, inputs: int, hidden: int, outputs: int) -> nn.Module:
    layers = [nn.Linear(inputs, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, outputs)]
    for number, layer in enumerate(layers):
        fill(seed + 2 * number, layer.weight, layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


def policy_work(is_compiled: bool, batch: int, inputs: int, hidden: int, choices: int) -> Work:
    states, actions = values(1, batch, inputs), values(17, batch, choices).argmax(1, keepdim=True)
    old_log_probs, raw_advantages, returns = values(2, batch, scale=0.3) - 0.7, values(3, batch), values(4, batch)

    def make_step() -> Step:
        actor, critic = network(5, inputs, hidden, choices), network(11, inputs, hidden, 1)
        parameters = [*actor.parameters(), *critic.parameters()]
        optimizer = torch.optim.Adam(parameters, lr=2.5e-4, fused=True)

        # It spares the overhead of torch.distributions.
        def formula() -> Tensor:
            advantages = (raw_advantages - raw_advantages.mean()) / (raw_advantages.std() + 1e-8)
            log_probs = actor(states).log_softmax(1)
            ratio = (log_probs.gather(1, actions).squeeze(1) - old_log_probs).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
            entropy = -(log_probs.exp() * log_probs).sum(1).mean()
            return 0.5 * functional.mse_loss(critic(states).squeeze(1), returns) - gain - 0.01 * entropy

        forward = either(is_compiled, formula).step

        def step() -> Tensor:
            loss = forward()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 0.5, foreach=True)
            optimizer.step()
            return loss

        return step

    checked = make_step()
    return Work(make_step(), lambda: torch.stack([checked() for _ in range(4)]), needs_gradients=True)
