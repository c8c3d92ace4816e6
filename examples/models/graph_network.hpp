#pragma once

// A network that passes messages along the bonds of a molecule, and gives one number for it.

#include <cstdint>
#include <vector>

#include "sinter/nn.hpp"

namespace examples {

using namespace sinter;

/// How the atoms of a batch are joined. Each molecule is padded to the batch's largest, and each atom to four bonds.
template <class T, class Device>
struct Structure {
  Tensor<bool, 2, Device> mask;                     // [molecules, atoms]: true for a real atom
  Tensor<T, 2, Device> bonds;                       // [bonds, features]; a row of zeros stands for no bond
  Tensor<std::int64_t, 3, Device> neighbour_atoms;  // [molecules, atoms, 4]: among all the atoms of the batch
  Tensor<std::int64_t, 3, Device> neighbour_bonds;  // [molecules, atoms, 4]: rows of `bonds`
};

struct GraphSizes {
  Index atom_features, bond_features, width, depth;
};

/// One round, in which each atom hears from its neighbours, as much as the bond between them lets through.
template <class T, class Device>
struct Exchange : nn::Module<Exchange<T, Device>> {
  nn::Linear<T, Device> gate, update;
  nn::Dropout drop;

  Exchange(GraphSizes sizes, double dropout, Device device)
      : gate(sizes.bond_features, sizes.width, device, {.bias = false}),  // so that no bond lets nothing through
        update(sizes.width, sizes.width, device),
        drop(dropout) {}

  /// x is [molecules, atoms, width].
  auto forward(const auto& x, const Structure<T, Device>& structure) {
    const auto neighbours = take<0>(reshape(x, {-1, x.shape()[2]}), structure.neighbour_atoms);
    const auto gates = take<0>(gate(track_like(x, structure.bonds)), structure.neighbour_bonds);
    return eval(x + drop(relu(update(x + sum<2>(neighbours * gates)))));
  }

  void visit(auto& visitor) { visitor("gate", gate), visitor("update", update), visitor("drop", drop); }
};

template <class T, class Device>
struct GraphNetwork : nn::Module<GraphNetwork<T, Device>> {
  using Linear = nn::Linear<T, Device>;

  Linear input;
  std::vector<Exchange<T, Device>> rounds;
  nn::Sequential<Linear, nn::ReLU, Linear> readout;

  GraphNetwork(GraphSizes sizes, double dropout, Device device)
      : input(sizes.atom_features, sizes.width, device),
        readout{Linear(sizes.width, sizes.width, device), nn::ReLU{}, Linear(sizes.width, 1, device)} {
    for (Index i = 0; i < sizes.depth; ++i) rounds.emplace_back(sizes, dropout, device);
  }

  /// From [molecules, atoms, features] to [molecules, 1].
  auto forward(const auto& atoms, const Structure<T, Device>& structure) {
    auto x = eval(input(atoms));  // Linear works on the last axis, at any rank
    for (auto& exchange : rounds) x = exchange(x, structure);
    // A sum, unlike a mean, tells the size of the molecule. A typical one has about ten atoms.
    return readout(0.1 * sum<1>(where(unsqueeze<2>(structure.mask), x, 0)));
  }

  void visit(auto& visitor) { visitor("input", input), visitor("rounds", rounds), visitor("readout", readout); }
};

}  // namespace examples
