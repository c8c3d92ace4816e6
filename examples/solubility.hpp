#pragma once

// A data set of our own making: molecules of different sizes, with their measured solubility in water.
// data/README.md describes the files.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "choose_device.hpp"
#include "models/graph_network.hpp"
#include "sinter/npy.hpp"

namespace examples {

/// A DataLoader needs only size() and get_batch(indices).
template <class Device>
class Solubility {
 public:
  static constexpr Index atom_features = 23, bond_features = 8, most_neighbours = 4;

  struct Batch {
    Tensor<float, 3, Device> atoms;  // [molecules, atoms, features]
    Structure<float, Device> structure;
    Tensor<float, 2, Device> values;  // [molecules, 1]
  };

  Solubility(bool held_out, Device device) : device_(device) {
    const Table atoms = load("solubility_atoms.npy"), bonds = load("solubility_bonds.npy");
    const Table sizes = load("solubility_molecules.npy");
    const Tensor values = load_npy<float, 1>(data_file("solubility_values.npy"));
    for (Index i = 0, atom = 0, bond = 0; i < values.numel(); atom += sizes(i, 0), bond += sizes(i, 1), ++i) {
      if ((sizes(i, 2) != 0) != held_out) continue;
      molecules_.push_back(
          {slice<0>(atoms, atom, atom + sizes(i, 0)), slice<0>(bonds, bond, bond + sizes(i, 1)), values(i)});
    }
  }

  Index size() const { return static_cast<Index>(molecules_.size()); }

  float mean_value() const {
    float total = 0;
    for (const Molecule& molecule : molecules_) total += molecule.value;
    return total / static_cast<float>(size());
  }

  /// It is laid out on the host, element by element, and then moved.
  Batch get_batch(const std::vector<Index>& indices) const {
    const auto count = static_cast<Index>(indices.size());
    Index largest = 0, bond_count = 1;  // Bond 0 stays zero, for the empty places of the lists.
    for (const Index index : indices) {
      largest = std::max(largest, molecules_[index].atoms.shape()[0]);
      bond_count += molecules_[index].bonds.shape()[0];
    }
    const Tensor atoms = zeros<float>({count, largest, atom_features});
    const Tensor mask = zeros<bool>({count, largest});
    const Tensor bonds = zeros<float>({bond_count, bond_features});
    const Tensor neighbour_atoms = zeros<std::int64_t>({count, largest, most_neighbours});
    const Tensor neighbour_bonds = zeros_like(neighbour_atoms);
    const Tensor values = zeros<float>({count, 1});

    for (Index row = 0, bond = 1; row < count; ++row) {
      const Molecule& molecule = molecules_[indices[row]];
      values(row, 0) = molecule.value;
      for (Index atom = 0; atom < molecule.atoms.shape()[0]; ++atom) {
        mask(row, atom) = true;
        for (Index i = 0; i < molecule.atoms.shape()[1]; ++i) atoms(row, atom, molecule.atoms(atom, i)) = 1;
      }
      std::vector<Index> filled(largest);
      for (Index i = 0; i < molecule.bonds.shape()[0]; ++i, ++bond) {
        bonds(bond, molecule.bonds(i, 2)) = 1;
        for (const int end : {0, 1}) {
          const Index atom = molecule.bonds(i, end), place = filled.at(atom)++;
          neighbour_atoms(row, atom, place) = row * largest + molecule.bonds(i, 1 - end);
          neighbour_bonds(row, atom, place) = bond;
        }
      }
    }
    return {atoms.to(device_),
            {mask.to(device_), bonds.to(device_), neighbour_atoms.to(device_), neighbour_bonds.to(device_)},
            values.to(device_)};
  }

 private:
  using Table = Tensor<std::uint8_t, 2>;
  struct Molecule {
    Table atoms, bonds;
    float value;
  };

  static Table load(const char* name) { return load_npy<std::uint8_t, 2>(data_file(name)); }

  std::vector<Molecule> molecules_;
  Device device_;
};

}  // namespace examples
