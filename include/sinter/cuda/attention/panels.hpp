#pragma once

#include "sinter/cuda/attention/plan.hpp"
#include "sinter/cuda/loads.hpp"

// Copying a panel of a matrix into shared memory.

namespace sinter::detail::cuda {

SINTER_DEVICE_FN int lane_in_warp() { return static_cast<int>(threadIdx.x % warp_size); }
SINTER_DEVICE_FN int warp_in_block() { return static_cast<int>(threadIdx.x / warp_size); }

SINTER_DEVICE_FN unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
inline constexpr bool has_ampere_instructions = true;
#else
inline constexpr bool has_ampere_instructions = false;
#endif

/// Until this thread's copies have landed. Other threads see them after a barrier.
SINTER_DEVICE_FN void wait_for_copies() {
  if constexpr (has_ampere_instructions) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// The part of a matrix that a panel holds.
struct PanelExtent {
  int rows;
  int first_column;
  int columns;
};

/// The threads that share a copy, and this thread's number among them.
struct Copiers {
  int thread;
  int threads;
};

SINTER_DEVICE_FN Copiers whole_block() { return {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)}; }
SINTER_DEVICE_FN Copiers one_warp() { return {lane_in_warp(), warp_size}; }

/// Fills `filled_rows` rows of a panel, with zeros past the extent. `read(row, place)` gives a thread's elements.
template <int Width, class E, class Read>
SINTER_DEVICE_FN void fill_panel(E* to, int filled_rows, PanelExtent extent, Copiers copiers, const Read& read) {
  constexpr int threads_in_row = panel_columns / Width;
  const int column = copiers.thread % threads_in_row * Width;
  const Place place{extent.first_column + column, 1, at_most(extent.columns - column, Width)};
#pragma unroll 1
  for (int row = copiers.thread / threads_in_row; row < filled_rows; row += copiers.threads / threads_in_row) {
    Vector<E, Width> vector{};
    if (row < extent.rows && place.count > 0) {
      const auto reader = read(row, place);
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) vector.set(lane, lane < place.count ? reader[lane] : 0);
    }
    *reinterpret_cast<Vector<E, Width>*>(to + row * panel_shape<E>.pitch + column) = vector;
  }
}

/// Copies that go past the registers, while the thread runs on. Each thread takes one vector of every few rows.
template <class E>
struct AsyncCopy {
  static constexpr int width = vector_bytes / sizeof(E);
  static constexpr int threads_in_row = panel_columns / width;

  SINTER_DEVICE_FN static bool suits(const Slot& slot) {
    return has_ampere_instructions && slot.is_wide && slot.element_size == sizeof(E);
  }

  SINTER_DEVICE_FN static int first_row(Copiers copiers) { return copiers.thread / threads_in_row; }
  SINTER_DEVICE_FN static int column() { return static_cast<int>(threadIdx.x % threads_in_row) * width; }

  /// Of this thread's vector, in a row of this many columns.
  SINTER_DEVICE_FN static int bytes_within(int columns) {
    return ::max(at_most(columns - column(), width), 0) * int{sizeof(E)};
  }

  /// Reads `bytes` bytes, and fills the rest of the vector with zeros.
  SINTER_DEVICE_FN static void start([[maybe_unused]] E* panel, [[maybe_unused]] int row,
                                     [[maybe_unused]] const E* from, [[maybe_unused]] int bytes) {
    if constexpr (has_ampere_instructions) {
      const unsigned to = shared_address(panel) + (row * panel_shape<E>.pitch + column()) * int{sizeof(E)};
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(__cvta_generic_to_global(from)),
                   "r"(bytes)
                   : "memory");
    }
  }
};

/// Starts to fill a panel from a slot of elements of type T or E, in which row r begins at `offset_of(r)`.
template <class T, class E, class OffsetOf>
SINTER_DEVICE_FN void copy_panel(E* to, int filled_rows, PanelExtent extent, Copiers copiers, const Slot& slot,
                                 const OffsetOf& offset_of) {
  using Copy = AsyncCopy<E>;
  if (!Copy::suits(slot)) {
    return fill_panel<scratch_lanes>(to, filled_rows, extent, copiers, [&](int row, Place place) {
      if (sizeof(T) != sizeof(E) && slot.element_size == sizeof(T))
        return load<T, scratch_lanes>(slot, offset_of(row), place);
      return load<E, scratch_lanes>(slot, offset_of(row), place);
    });
  }
  const int bytes = Copy::bytes_within(extent.columns);
  const E* first = reinterpret_cast<const E*>(slot.data) + extent.first_column + (bytes > 0 ? Copy::column() : 0);
#pragma unroll 1
  for (int row = Copy::first_row(copiers); row < filled_rows; row += copiers.threads / Copy::threads_in_row) {
    const bool is_real = row < extent.rows;
    Copy::start(to, row, first + offset_of(is_real ? row : 0), is_real ? bytes : 0);
  }
}

}  // namespace sinter::detail::cuda
