#pragma once

#include "sinter/cuda/transposing.hpp"

// A thread of a map starts the loads of its inputs before it converts any, so that they are in flight together.

namespace sinter::detail::cuda {

/// An input that is started early keeps its offset until it is finished, and one in scalars also its count. Beyond this
/// many inputs those registers cost blocks, so only the vectors that need converting are started early.
inline constexpr int few_inputs = 4;

/// A place in a staged tile.
struct Cell {
  /// From the tile's corner, and from one of the place's elements to the next.
  int offset;
  int step;
};

/// A thread's elements of one slot, which are nothing unless that holds an input.
template <class Leaf, int Width, bool IsOneOfFew>
struct MapInput {
  SINTER_DEVICE_FN void start_scalars(const Slot& /*slot*/, Index /*offset*/, Place /*place*/) {}
  SINTER_DEVICE_FN void finish_scalars() {}
  SINTER_DEVICE_FN void start_vector(const Slot& /*slot*/, Index /*offset*/, Place /*place*/) {}
  SINTER_DEVICE_FN void finish_any(const Slot& /*slot*/, Index /*offset*/, Place /*place*/, Cell /*cell*/) {}
};
template <IsInput Leaf, int Width, bool IsOneOfFew>
struct MapInput<Leaf, Width, IsOneOfFew> {
  using T = typename Leaf::stored;
  static constexpr bool starts_early = IsOneOfFew || sizeof(T) < sizeof(float);

  SINTER_DEVICE_FN void start_scalars(const Slot& slot, Index offset, Place place) {
    scalars = load_strided<T, Width>(scalars_of<T, Width>(slot, offset, place));
  }
  SINTER_DEVICE_FN void finish_scalars() { lanes = lanes_of<Computed<T>, Width>(scalars); }

  SINTER_DEVICE_FN void load_vector(const Slot& slot, Index offset, Place place) {
    vector = PackedVector<T, Width>::from(reinterpret_cast<const T*>(slot.data) + offset + place.column);
  }
  SINTER_DEVICE_FN void start_vector(const Slot& slot, Index offset, Place place) {
    vector = {};
    if (starts_early && is_one_vector<Width>(slot, place)) load_vector(slot, offset, place);
  }

  /// Takes a vector if the place is one, and otherwise loads scalars, from memory or from the staged tile.
  SINTER_DEVICE_FN void finish_any(const Slot& slot, Index offset, Place place, Cell cell) {
    if (is_one_vector<Width>(slot, place)) {
      if (!starts_early) load_vector(slot, offset, place);
      lanes = lanes_of<Computed<T>, Width>(vector);
      return;
    }
    Strided<T> from = scalars_of<T, Width>(slot, offset, place);
    // The unaligned rows of few inputs do not come this way, so there rotating would only lengthen the code.
    from.rotates = from.rotates && !IsOneOfFew;
    if (slot.is_staged) from = {staged<T>(slot) + cell.offset, cell.step, from.count, false};
    scalars = load_strided<T, Width>(from);
    finish_scalars();
  }

  PackedVector<T, Width> vector;
  LoadedScalars<T, Width> scalars;
  Lanes<Computed<T>, Width> lanes;
};

template <class Tree, int Width, int Count, class Slots = CountTo<Tree::slots>>
struct MapLoader;
template <class Tree, int Width, int Count, int... I>
struct MapLoader<Tree, Width, Count, Ints<I...>> : Loader<Width, Count> {
  static constexpr bool has_few_inputs = (0 + ... + IsInput<NodeAt<I, Tree>>) <= few_inputs;

  /// Unaligned rows take one branch for all inputs: where branches meet, ptxas moves loaded scalars, and so waits.
  SINTER_DEVICE_FN MapLoader(Loader<Width, Count> loader, bool is_staged, [[maybe_unused]] Cell cell)
      : Loader<Width, Count>(loader) {
    [[maybe_unused]] const Slot* slots = loader.table.slots;
    [[maybe_unused]] const Index* offset = loader.offsets.of;
    if (!has_few_inputs || loader.table.is_wide || is_staged) {
      (at<I>(inputs).start_vector(slots[I], offset[I], loader.place), ...);
      (at<I>(inputs).finish_any(slots[I], offset[I], loader.place, cell), ...);
    } else {
      (at<I>(inputs).start_scalars(slots[I], offset[I], loader.place), ...);
      (at<I>(inputs).finish_scalars(), ...);
    }
  }

  template <int First, class Leaf>
  SINTER_DEVICE_FN auto leaf() const {
    if constexpr (IsInput<Leaf>) {
      return at<First>(inputs).lanes;
    } else {
      return Loader<Width, Count>::template leaf<First, Leaf>();
    }
  }

  Pack<MapInput<NodeAt<I, Tree>, Width, has_few_inputs>...> inputs;
};

}  // namespace sinter::detail::cuda
