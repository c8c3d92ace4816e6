#pragma once

// The shared memory of the tiled kernel, and how a turn of both operands gets there.

#include "sinter/cuda/convolution/windows.hpp"
#include "sinter/cuda/fused/multiply.hpp"

namespace sinter::detail::cuda {

template <class C>
struct WindowTile {
  /// Two turns of both panels must fit the 48 KiB that any GPU gives.
  static constexpr int turn_depth = depth_granule * sizeof(float) / sizeof(C);
  /// The padding spreads neighbouring depths over the banks.
  static constexpr int pitch = window_tile + 4;
  using Panel = C[turn_depth][pitch];

  struct Panels {
    Panel plain, windowed;
  };
  union alignas(vector_bytes) {
    Panels turns[2];
    C sums[window_tile][pitch];
  };
  WindowPart columns[window_tile];
  DepthTable depths;
  // Here these take no registers from the sums.
  WindowShare share;
  const char* plain;
  int rows;
};

/// One thread's elements of a turn, on their way to the panels. A warp's loads go the way that the operand lies.
template <class T, class C = Computed<T>>
class PanelLoads {
  using Tile = WindowTile<C>;
  static constexpr int count = Tile::turn_depth * window_tile / block_threads;

 public:
  SINTER_DEVICE_FN explicit PanelLoads(unsigned thread) : thread_(thread) {}

  /// The turn begins at this entry of the table of depths, and `depths_left` counts from there.
  SINTER_DEVICE_FN void load(const WindowPlan& plan, const Tile& tile, int entry, int depths_left) {
    const WindowPart* depths = tile.depths.windowed + entry;
    const WindowPart own = load_part(plan.lies_along_depth ? depths + own_depth() : tile.columns + own_column());
    const WindowPart* others = plan.lies_along_depth ? tile.columns + first_line() : depths + first_depth();
    const Index windowed = in_register(reinterpret_cast<Index>(plan.windowed) + own.offset);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const WindowPart other = load_part(others + i);
      of_windowed_[i].load_if(inside(plan, own, other), reinterpret_cast<const char*>(windowed + other.offset));
    }
    const char* plain = tile.plain + first_line() * plan.plain_row_stride + tile.depths.plain[entry + own_depth()];
    const unsigned rows = own_depth() < depths_left ? ::max(tile.rows - first_line(), 0) : 0;
#pragma unroll
    for (unsigned i = 0; i < count; ++i, plain += plan.plain_row_stride) of_plain_[i].load_if({i, rows}, plain);
  }

  SINTER_DEVICE_FN void store(const WindowPlan& plan, typename Tile::Panels& panels) const {
    store_lines(panels.plain, of_plain_);
    if (plan.lies_along_depth) return store_lines(panels.windowed, of_windowed_);
#pragma unroll
    for (int i = 0; i < count; ++i) panels.windowed[first_depth() + i][own_column()] = of_windowed_[i].value();
  }

 private:
  // A thread takes several lines at one depth, or several depths of one column.
  SINTER_DEVICE_FN int own_depth() const { return static_cast<int>(thread_ % Tile::turn_depth); }
  SINTER_DEVICE_FN int first_line() const { return static_cast<int>(thread_ / Tile::turn_depth) * count; }
  SINTER_DEVICE_FN int own_column() const { return static_cast<int>(thread_ % window_tile); }
  SINTER_DEVICE_FN int first_depth() const { return static_cast<int>(thread_ / window_tile) * count; }

  SINTER_DEVICE_FN void store_lines(typename Tile::Panel& panel, const Loaded<T> (&loaded)[count]) const {
    Vector<C, count> lines;
#pragma unroll
    for (int i = 0; i < count; ++i) lines.elements[i] = loaded[i].value();
    store_on_tile(&panel[own_depth()][first_line()], lines);
  }

  unsigned thread_;
  Loaded<T> of_plain_[count] = {};
  Loaded<T> of_windowed_[count] = {};
};

}  // namespace sinter::detail::cuda
