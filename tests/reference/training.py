"""Write training.safetensors: PyTorch's losses, gradients and trained weights for the models of examples/models.

The models are small and have no dropout. Everything is in double, but for `float_losses`. For each MODEL and OPTIMIZER:

    MODEL.start.NAME                 the state_dict that each run starts from
    MODEL.data.NAME                  a few batches, along the first axis; the steps take them in turn
    MODEL.gradient.NAME              on the first batch
    MODEL.OPTIMIZER.losses           before each step; MODEL.OPTIMIZER.float_losses is the same run in float
    MODEL.OPTIMIZER.end.NAME         the state_dict after the last step
"""

import copy
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

STEPS = 10
BATCHES = 3
OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.02, momentum=0.9),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, lr=0.01, weight_decay=0.1),
}


class Autoencoder(nn.Module):
    def __init__(self, features=12, hidden=10, code=4):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(features, hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Dropout(0),
            nn.Linear(hidden, code),
            nn.Sigmoid(),
        )
        self.decoder = nn.Sequential(nn.Linear(code, hidden), nn.ReLU(), nn.Linear(hidden, features))

    def loss(self, images):
        return functional.mse_loss(self.decoder(self.encoder(images)), images)

    @staticmethod
    def batches():
        return {"images": torch.rand(BATCHES, 7, 12)}


class Transformer(nn.Module):
    """PyTorch's own layers, under their own names. Token 0 is padding."""

    def __init__(self, tokens=7, positions=6, width=8, heads=2, hidden=10, depth=2):
        super().__init__()
        self.tokens = nn.Embedding(tokens, width)
        self.positions = nn.Embedding(positions, width)
        layer = {"dim_feedforward": hidden, "dropout": 0, "batch_first": True, "norm_first": True}
        self.encoder = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, **layer) for _ in range(depth))
        self.encoder_norm = nn.LayerNorm(width)
        self.decoder = nn.ModuleList(nn.TransformerDecoderLayer(width, heads, **layer) for _ in range(depth))
        self.decoder_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, tokens)

    def embed(self, ids):
        return self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))

    def loss(self, source, target):
        given, wanted = target[:, :-1], target[:, 1:]
        memory = self.embed(source)
        for layer in self.encoder:
            memory = layer(memory, src_key_padding_mask=source == 0)
        memory = self.encoder_norm(memory)
        future = torch.ones(given.shape[1], given.shape[1], dtype=torch.bool).triu(1)
        x = self.embed(given)
        for layer in self.decoder:
            x = layer(x, memory, tgt_mask=future, memory_key_padding_mask=source == 0)
        logits = self.output(self.decoder_norm(x))
        return functional.cross_entropy(logits.transpose(1, 2), wanted, ignore_index=0)

    @staticmethod
    def batches():
        def padded(length):
            lengths = torch.randint(2, length + 1, (BATCHES, 4, 1))
            return torch.randint(1, 7, (BATCHES, 4, length)) * (torch.arange(length) < lengths)

        return {"source": padded(5), "target": padded(7)}


class Exchange(nn.Module):
    def __init__(self, bond_features, width):
        super().__init__()
        self.gate = nn.Linear(bond_features, width, bias=False)
        self.update = nn.Linear(width, width)

    def forward(self, atoms, bonds, neighbour_atoms, neighbour_bonds):
        messages = atoms.flatten(0, 1)[neighbour_atoms] * self.gate(bonds)[neighbour_bonds]
        return atoms + self.update(atoms + messages.sum(2)).relu()


class GraphNetwork(nn.Module):
    def __init__(self, atom_features=5, bond_features=3, width=6, depth=2):
        super().__init__()
        self.input = nn.Linear(atom_features, width)
        self.rounds = nn.ModuleList(Exchange(bond_features, width) for _ in range(depth))
        self.readout = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def loss(self, atoms, mask, bonds, neighbour_atoms, neighbour_bonds, values):
        x = self.input(atoms)
        for exchange in self.rounds:
            x = exchange(x, bonds, neighbour_atoms, neighbour_bonds)
        return functional.mse_loss(self.readout(0.1 * (x * mask.unsqueeze(2)).sum(1)), values)

    @staticmethod
    def batches():
        molecules, atoms, bonds = 3, 5, 9
        first_atoms = atoms * torch.arange(molecules).reshape(-1, 1, 1)
        return {
            "atoms": torch.randn(BATCHES, molecules, atoms, 5),
            "mask": torch.arange(atoms) < torch.randint(2, atoms + 1, (BATCHES, molecules, 1)),
            "bonds": torch.randn(BATCHES, bonds, 3),
            "neighbour_atoms": first_atoms + torch.randint(atoms, (BATCHES, molecules, atoms, 4)),
            "neighbour_bonds": torch.randint(bonds, (BATCHES, molecules, atoms, 4)),
            "values": torch.randn(BATCHES, molecules, 1),
        }


def loss_at(model, data, step):
    dtype = next(model.parameters()).dtype
    batch = {name: x[step % BATCHES] for name, x in data.items()}
    return model.loss(**{name: x.to(dtype) if x.is_floating_point() else x for name, x in batch.items()})


def train(model, data, make_optimizer):
    optimizer = make_optimizer(model.parameters())
    losses = []
    for step in range(STEPS):
        loss = loss_at(model, data, step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def under(prefix, tensors):
    return {f"{prefix}.{name}": x.detach().clone() for name, x in tensors.items()}


def record(model):
    # Without this, norms start as ones and some biases as zeros, which would hide a swapped or missing parameter.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.double()  # The weights and the data were drawn in float, so both types start from the same numbers.
    data = model.batches()
    results = under("start", model.state_dict()) | under("data", data)

    probe = copy.deepcopy(model)
    loss_at(probe, data, 0).backward()
    results |= under("gradient", {name: parameter.grad for name, parameter in probe.named_parameters()})

    for name, make_optimizer in OPTIMIZERS.items():
        trained = copy.deepcopy(model)
        results[f"{name}.losses"] = train(trained, data, make_optimizer)
        results[f"{name}.float_losses"] = train(copy.deepcopy(model).float(), data, make_optimizer)
        results |= under(f"{name}.end", trained.state_dict())
    return results


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    results = {}
    for name, model in {"encoder": Autoencoder, "transformer": Transformer, "molecules": GraphNetwork}.items():
        results |= under(name, record(model()))
    save_file(results, Path(__file__).with_suffix(".safetensors"), {"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
