#pragma once

#include <cstdint>

#include "sinter/cuda/runtime.hpp"
#include "sinter/lower/steps.hpp"

// How a kernel finds its elements: one axis of columns, along which threads load vectors, and loops around it.

#define SINTER_DEVICE_FN __device__ __forceinline__

namespace sinter::detail::cuda {

inline constexpr int warp_bits = 5;
inline constexpr int warp_size = 1 << warp_bits;
inline constexpr int block_bits = 8;
inline constexpr int block_threads = 1 << block_bits;
/// The widest access of one thread, and the unit in which memory moves.
inline constexpr int vector_bytes = 16;
inline constexpr int sector_bytes = 32;
/// Enough to fill a large GPU once, and a few times over. They are the same for all GPUs, so sums group alike.
inline constexpr Index enough_blocks = 132;
inline constexpr Index plenty_of_blocks = 4 * enough_blocks;

inline int log2_up(Index value) {
  return value <= 1 ? 0 : 64 - __builtin_clzll(static_cast<unsigned long long>(value - 1));
}

/// Divides numbers below 2^63 with a multiplication and a shift (Granlund and Montgomery, 1994).
struct Divisor {
  Divisor() = default;
  [[gnu::noinline]] explicit Divisor(Index divisor) : value(divisor), shift(log2_up(divisor)) {
    __extension__ using Wide = unsigned __int128;
    const auto d = static_cast<std::uint64_t>(larger(divisor, 1));
    magic = static_cast<std::uint64_t>((static_cast<Wide>((std::uint64_t{1} << shift) - d) << 64U) / d) + 1;
  }

  /// Returns the remainder, and leaves the quotient in `number`.
  SINTER_DEVICE_FN Index split(Index& number) const {
    const auto n = static_cast<std::uint64_t>(number);
    const auto quotient = static_cast<Index>((__umul64hi(n, magic) + n) >> shift);
    const Index remainder = number - quotient * value;
    number = quotient;
    return remainder;
  }

  Index value;
  std::uint64_t magic;
  int shift;
};

/// An Operand as a kernel sees it. Strides count elements.
struct Slot {
  /// The first element, or for random words their replay state.
  char* data;
  Index column_stride;
  Index strides[max_rank];
  union {
    /// Of a computed operand: the position of its first element.
    Index origin;
    /// Of a fold in a row stage: how many distinct folds come before it.
    int pass;
    /// Of a staged operand: where its tile is in shared memory, in units of 16 bytes.
    int staged_at;
  };
  union {
    Index length;
    std::uint64_t seed;
  };
  union {
    Index gather_stride;
    std::uint64_t counter;
  };
  std::int16_t same_as;
  /// Its vectors are packed and aligned, counting from where the rows are walked.
  bool is_wide;
  bool is_staged;
  std::uint8_t element_size;
  bool counts_from_end;
  /// Where its first element is in its sector.
  std::uint8_t phase;
  /// Of the slot that skews the rows: the last place in a sector. Otherwise 0.
  std::uint8_t skew_mask;
};

/// What every kernel is told, apart from its slots.
struct Layout {
  Divisor extents[max_rank];
  int loop_count;
  Index columns;
  /// Each thread takes neighbouring columns, as one vector. Otherwise neighbouring threads do.
  bool is_wide;
  /// Unaligned rows are walked from the start of their first sector in one slot, so that warps fill sectors.
  bool is_skewed;
  IndexFault* fault;
};

template <int Count>
struct Table : Layout {
  /// A kernel's parameters may take 32,764 bytes, of which the rest is left for the layout and the tree.
  static constexpr std::size_t most_bytes = 31000;
  static_assert(Count * sizeof(Slot) < most_bytes, "sinter: this expression has too many operands; cut it with eval");
  Slot slots[Count];
};

/// Where one slot is at a turn of all loops, if they were added as one group.
SINTER_DEVICE_FN Index offset_of_row(const Layout& layout, const Slot& slot, Index turn) {
  Index offset = 0;
#pragma unroll 1
  for (int loop = 1; loop < layout.loop_count; ++loop) offset += layout.extents[loop].split(turn) * slot.strides[loop];
  return offset + turn * slot.strides[0];
}

/// Where each slot is, apart from the column.
template <int Count>
struct Offsets {
  /// Moves to a turn of the loops from `first` to before `last`, of which there is at least one.
  SINTER_DEVICE_FN void advance(const Table<Count>& table, int first, int last, Index turn) {
    if (last - first > 1) {
#pragma unroll 1
      for (int loop = first + 1; loop < last; ++loop) step(table, loop, table.extents[loop].split(turn));
    }
    step(table, first, turn);
  }

  /// The column, 0 or a little less, from which this row is walked.
  SINTER_DEVICE_FN int first_column(const Table<Count>& table) const {
    if (!table.is_skewed) return 0;
    unsigned skew = 0;
#pragma unroll
    for (int slot = 0; slot < Count; ++slot)
      skew |= (static_cast<unsigned>(of[slot]) + table.slots[slot].phase) & table.slots[slot].skew_mask;
    return -static_cast<int>(skew);
  }

  SINTER_DEVICE_FN void step(const Table<Count>& table, int loop, Index turns) {
#pragma unroll
    for (int slot = 0; slot < Count; ++slot) of[slot] += turns * table.slots[slot].strides[loop];
  }

  Index of[Count] = {};
};

/// The columns of one thread: `count` of them, from `column`, `pitch` apart.
struct Place {
  Index column;
  int pitch;
  int count;
  /// Where neighbouring threads take neighbouring columns: how many of its warp's columns come before this thread's.
  int rank = sector_bytes;
};

template <class Integer>
SINTER_DEVICE_FN int at_most(Integer value, int most) {
  return static_cast<int>(value < most ? value : most);
}

/// The share of thread `x` of `1 << shift` in the columns from `first` on, of which those threads take Width each.
template <int Width>
SINTER_DEVICE_FN Place place_in(Index first, int x, int shift, Index columns, bool is_wide) {
  const int left = at_most(columns - first, Width << shift);
  if (is_wide) return {first + x * Width, 1, at_most(left - x * Width, Width)};
  // A warp takes one run of columns, so that few sectors are split between warps.
  const int bits = shift < warp_bits ? shift : warp_bits;
  const int in_warp = x & (warp_size - 1);
  const int skew = first < 0 && x == in_warp ? static_cast<int>(-first) : 0;
  const int skipped = in_warp < skew ? 1 : 0;
  const int own = (x - in_warp) * Width + in_warp + (skipped << bits);
  return {first + own, 1 << bits, at_most((left - own + (1 << bits) - 1) >> bits, Width - skipped),
          in_warp + (skipped << bits) - skew};
}

/// Fills a Table from a stage, on the host.
class TableWriter {
 public:
  [[gnu::noinline]] TableWriter(Layout& layout, Slot* slots, OperandList operands, OperandList targets)
      : layout_(layout), slots_(slots), operands_(operands), targets_(targets) {
    for (int i = 0; i < count(); ++i) {
      const Operand& from = operand(i);
      Slot& slot = slots_[i] = {};
      slot.data = from.in_memory() ? from.address() : from.base;
      slot.origin = from.origin;
      slot.length = from.length;
      slot.gather_stride = from.gather_stride;
      slot.counts_from_end = from.counts_from_end;
      if (from.source == Source::random) {
        slot.seed = from.seed;
        slot.counter = from.counter;
      }
      slot.element_size = static_cast<std::uint8_t>(from.element_size);
      if (from.in_memory()) slot.phase = reinterpret_cast<std::uintptr_t>(slot.data) % sector_bytes / slot.element_size;
      slot.same_as = static_cast<std::int16_t>(from.same_as);
    }
  }

  [[gnu::noinline]] void set_columns(int axis, Index columns) {
    layout_.columns = columns;
    for (int i = 0; i < count() && axis >= 0; ++i) slots_[i].column_stride = operand(i).strides[axis];
  }
  void set_columns(const Loops& loops) { set_columns(loops.count > 0 ? loops.axes[0] : -1, loops.extent(0)); }

  /// Adds the loops from `first` outwards, or one of one turn, as a group, and returns where that ends. Its outermost
  /// loop, which takes no division, is put first, where a kernel finds it at a fixed place.
  [[gnu::noinline]] int add_loops(const Loops& loops, int first) {
    const int outermost = loops.count > first ? loops.count - 1 : first;
    add_loop(loops, outermost);
    for (int loop = first; loop < outermost; ++loop) add_loop(loops, loop);
    return layout_.loop_count;
  }

  /// Once all loops are there: uses vectors of `width` elements, if those of these operands that are packed allow it.
  [[gnu::noinline]] bool choose_width(int width, OperandList some, OperandList more) {
    layout_.is_wide = true;
    for (int i = 0; i < count(); ++i) {
      const bool is_packed = slots_[i].column_stride == 1;
      slots_[i].is_wide = is_packed && is_aligned(i, width);
      const bool decides = is_packed && operand(i).in_memory() && (some.holds(operand(i)) || more.holds(operand(i)));
      if (decides && !slots_[i].is_wide) layout_.is_wide = false;
    }
    for (int i = 0; i < count(); ++i) slots_[i].is_wide = slots_[i].is_wide && layout_.is_wide;
    return layout_.is_wide;
  }

  /// After `choose_width`: skews the rows to suit `guide`, one of the stage's own, if at least `fewest` threads, and
  /// a sector's worth, go along them. Returns the most columns that this adds to a row.
  [[gnu::noinline]] int skew_for(const Operand& guide, int column_bits, int fewest = warp_size) {
    if (layout_.is_wide || !guide.in_memory()) return 0;
    if ((1 << column_bits) < larger(fewest, sector_bytes / guide.element_size)) return 0;
    for (int i = 0; i < count(); ++i) {
      Slot& slot = slots_[i];
      if (&operand(i) != &guide || slot.column_stride != 1) continue;
      slot.skew_mask = static_cast<std::uint8_t>(sector_bytes / slot.element_size - 1);
      layout_.is_skewed = true;
      return slot.skew_mask;
    }
    return 0;
  }

  /// After a skew for the slot `guide`: lets the slots use vectors that are aligned wherever the guide's skewed rows
  /// are.
  [[gnu::noinline]] void widen_with(int guide, int width) {
    const Slot& lead = slots_[guide];
    if (lead.skew_mask + 1 < width) return;
    for (int i = 0; i < count(); ++i) {
      Slot& slot = slots_[i];
      if (!operand(i).in_memory() || slot.column_stride != 1) continue;
      Index bits = (slot.phase - lead.phase) | operand(i).gather_stride;
      for (int loop = 0; loop < layout_.loop_count; ++loop) bits |= slot.strides[loop] - lead.strides[loop];
      slot.is_wide = bits % smaller(width, vector_bytes / slot.element_size) == 0;
    }
  }

  [[gnu::noinline]] void watch_indices(Launch& launch) {
    for (const Operand& operand : operands_) {
      if (operand.source == Source::gathered) layout_.fault = launch.index_fault();
    }
  }

 private:
  int count() const { return operands_.count + targets_.count; }
  const Operand& operand(int i) const { return i < operands_.count ? operands_[i] : targets_[i - operands_.count]; }

  [[gnu::noinline]] void add_loop(const Loops& loops, int loop) {
    layout_.extents[layout_.loop_count] = Divisor(loops.extent(loop));
    for (int i = 0; i < count(); ++i) slots_[i].strides[layout_.loop_count] = loops.stride(operand(i), loop);
    ++layout_.loop_count;
  }

  bool is_aligned(int i, int width) const {
    const Operand& from = operand(i);
    Index bits = from.gather_stride;
    for (int loop = 0; loop < layout_.loop_count; ++loop) bits |= slots_[i].strides[loop];
    if (!from.in_memory()) return ((bits | from.origin) & 3) == 0;
    bits = bits * from.element_size | static_cast<Index>(reinterpret_cast<std::uintptr_t>(from.address()));
    return (bits & (smaller(Index{width} * from.element_size, vector_bytes) - 1)) == 0;
  }

  Layout& layout_;
  Slot* slots_;
  OperandList operands_;
  OperandList targets_;
};

/// The same type, for naming a kernel. nvcc's stubs spell a kernel's template arguments through the alias that they
/// came by, which may mention types that are private to the user. Through this one they spell only the type itself.
template <class T>
using Bare = std::type_identity_t<T>;

/// Launches a kernel whose one parameter is the struct at `parameters`.
[[gnu::noinline]] inline void launch_kernel(Launch& launch, const void* kernel, dim3 grid, dim3 block, void* parameters,
                                            Index shared_bytes = 0) {
  static_cast<void>(
      cudaLaunchKernel(kernel, grid, block, &parameters, static_cast<std::size_t>(shared_bytes), launch.stream()));
  launch.check();
}

[[gnu::noinline]] inline unsigned checked_blocks(Index blocks) {
  if (blocks > INT32_MAX) fail<ShapeError>({"this needs ", blocks, " blocks, more than one launch takes. Split it"});
  return static_cast<unsigned>(blocks);
}

inline const char* access_name(bool is_wide) {
  return is_wide ? "vector accesses" : "scalar accesses, as the rows are not aligned";
}

}  // namespace sinter::detail::cuda
