#pragma once

#include "sinter/cuda/map.hpp"
#include "sinter/ops/arithmetic.hpp"

namespace sinter::detail::cuda {

/// A byte has no atomic addition of its own, so it swaps the smallest word that can be swapped.
template <class T>
SINTER_DEVICE_FN void add_atomically(T* address, T value) {
  if constexpr (std::is_floating_point_v<T> || std::same_as<T, std::int32_t>) {
    atomicAdd(address, value);
  } else if constexpr (std::same_as<T, std::int64_t>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(value));
  } else if constexpr (std::same_as<T, bool>) {
    if (value) *address = true;
  } else if constexpr (std::same_as<T, std::int8_t>) {
    add_atomically(reinterpret_cast<std::uint8_t*>(address), static_cast<std::uint8_t>(value));
  } else {
    static_assert(std::same_as<T, std::uint8_t>);
    const auto position = reinterpret_cast<std::uintptr_t>(address);
    auto* word = reinterpret_cast<unsigned short*>(reinterpret_cast<char*>(address) - position % 2);
    unsigned short seen = *word;
    for (bool is_done = false; !is_done;) {
      const unsigned sum =
          position % 2 != 0 ? seen + (unsigned{value} << 8U) : (seen & 0xff00U) | ((seen + value) & 0xffU);
      const unsigned short expected = seen;
      seen = atomicCAS(word, expected, static_cast<unsigned short>(sum));
      is_done = seen == expected;
    }
  }
}

/// The slots are the values, the indices, and the target as a gather would read it.
template <class From, class To, bool Adds>
__global__ void __launch_bounds__(block_threads)
    scatter_kernel(const __grid_constant__ MapParameters<Positions, 3> parameters) {
  const Table<3>& table = parameters.table;
  Offsets<3> offsets;
  Place place;
  if (!locate(table, parameters.tiling, offsets, place)) return;
#pragma unroll
  for (int slot = 0; slot < 3; ++slot) offsets.of[slot] += place.column * table.slots[slot].column_stride;
  const Slot& indices = table.slots[1];
  const Index index = indices.element_size == 8   ? reinterpret_cast<const std::int64_t*>(indices.data)[offsets.of[1]]
                      : indices.element_size == 4 ? reinterpret_cast<const std::int32_t*>(indices.data)[offsets.of[1]]
                                                  : reinterpret_cast<const std::uint8_t*>(indices.data)[offsets.of[1]];
  Index in_target = index;
  if (!resolve_index(in_target, table.slots[2], table.fault)) return;
  To* element = reinterpret_cast<To*>(table.slots[2].data) + offsets.of[2] + in_target;
  const From* values = reinterpret_cast<const From*>(table.slots[0].data) + offsets.of[0];
  if constexpr (Adds) {
    add_atomically(element, static_cast<To>(*values));
  } else {
    *element =
        static_cast<To>(values[(index < 0 ? index + table.slots[0].length : index) * table.slots[0].gather_stride]);
  }
}

template <class From, class To, bool Adds>
void launch_scatter(Stage<Cuda> stage) {
  stage.targets = {};
  MapParameters<Positions, 3> parameters{};
  launch_tiled(stage, reinterpret_cast<const void*>(&scatter_kernel<From, To, Adds>), &parameters, parameters.table,
               parameters.table.slots, parameters.tiling, 1);
}

}  // namespace sinter::detail::cuda
