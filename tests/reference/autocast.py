"""Write autocast.safetensors, which tests/nn/precision_test.cpp compares with.

gpt.start.NAME, gpt.tokens         a small GPT's float weights, and a batch for each step
gpt.TYPE.losses                    before each step of AdamW under autocast; float16 has a GradScaler too
image.start.NAME, image.input      a network of the other layers
image.output, image.gradient.NAME  in double, for the mean square of its output
image.end.NAME, image.inferred     its buffers after that pass, and then its output in inference
"""

import copy
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

STEPS, BATCH, LENGTH, TOKENS, WIDTH = 30, 4, 8, 11, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        h = self.norm1(x)
        x = x + self.attention(h, h, h, attn_mask=torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))[0]
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(TOKENS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS)

    def forward(self, ids):
        return self.head(self.norm(self.blocks(self.tokens(ids) + self.positions.weight)))


def losses_under_autocast(model, batches, dtype):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    losses = []
    for batch in batches:
        with torch.autocast("cpu", dtype):
            loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return torch.tensor(losses)


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor.detach().clone() for name, tensor in dict(tensors).items()}


def record_gpt():
    model = Gpt()
    # Each sequence counts on in steps of 1 or 2, which only attention can tell apart.
    first, stride = torch.randint(TOKENS, (STEPS, BATCH, 1)), torch.randint(1, 3, (STEPS, BATCH, 1))
    batches = (first + stride * torch.arange(LENGTH + 1)) % TOKENS
    results = under("start", model.state_dict()) | {"tokens": batches}
    for name in ("float16", "bfloat16"):
        results[f"{name}.losses"] = losses_under_autocast(copy.deepcopy(model), batches, getattr(torch, name))
    return results


def record_image_network():
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 4, 2), nn.GroupNorm(2, 4)),
        *(nn.Flatten(), nn.Linear(36, 8), nn.RMSNorm(8, eps=1e-5)),
    )
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    images = torch.randn(3, 2, 4, 4).half()
    results = under("start", model.state_dict()) | {"input": images}
    output = model.double()(images.double())
    output.square().mean().backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    results |= {"output": output, "inferred": model.eval()(images.double())}
    return results | under("gradient", gradients) | under("end", model.named_buffers())


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    recorded = under("gpt", record_gpt()) | under("image", record_image_network())
    save_file(recorded, Path(__file__).with_suffix(".safetensors"), {"torch": str(torch.__version__)})
