#pragma once

#include "sinter/host/convolution/result_map.hpp"
#include "sinter/host/convolution/row_copies.hpp"

// With one input channel for each result, staging the windows would take as long as the arithmetic. So the usual 3 x 3
// kernels read the source where it lies, and keep its rows in registers from one row of results to the next.

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::host::convolution {

/// A result's vector has this many lanes. Wider ones would be too wide for most rows.
template <class R>
inline constexpr int depthwise_lanes = 32 / sizeof(R);

/// Only a row's first and last cell may need a cell of padding, and the row fills at least half a vector.
template <class R>
bool suits_depthwise(const Correlation<R>& work) {
  const Sweep& across = work.sweeps[1];
  const Index stride = across.window.stride;
  bool suits = work.inputs == 1 && work.outputs == 1 && work.source.strides[3] == 1 && stride <= 2 &&
               across.count > depthwise_lanes<R> / 2 && across.window.padding <= 1 &&
               across.window.cell(across.count - 1, 2) <= across.length;
  for (const Sweep& sweep : work.sweeps) {
    suits = suits && sweep.window.size == 3 && sweep.window.stride == stride && sweep.window.dilation == 1;
  }
  return suits;
}

/// Whole rows of some channels of one image, whose sums are packed.
template <class R>
struct DepthwisePart {
  const Correlation<R>* work;
  Index image;
  Range channels;
  Range rows;
  R* sums;
  /// What a vector of results reads in a row of padding.
  const R* zeros;
};

inline namespace SINTER_HOST_LOOPS {

template <class R, int Lanes, int Stride>
struct DepthwiseRows {
  using Lane = Simd<R, Lanes>;
  using Vector = typename Lane::Vector;

  /// A row has more results than a vector has lanes. The last vector of a ragged row overlaps the one before.
  SINTER_HOST_FN static void run(const DepthwisePart<R>* part) {
    const Correlation<R>& work = *part->work;
    const Sweep& across = work.sweeps[1];
    const Index last = across.count - Lanes;
    R* sums = part->sums;
    for (Index channel = part->channels.first; channel < part->channels.end(); ++channel) {
      const R* filter = work.weights.data + channel * work.weights_group_stride;
      R weights[9];
      SINTER_UNROLL(9)
      for (int tap = 0; tap < 9; ++tap)
        weights[tap] = filter[tap / 3 * work.weights.strides[2] + tap % 3 * work.weights.strides[3]];
      const R* plane = work.source.from(part->image, channel, 0, 0);
      for (Index next = 0; next < across.count; next += Lanes) {
        const Index column = smaller(next, last);
        const Index cell = across.window.cell(column, 0);
        if (cell < 0) {
          go_down<Edge::first>(*part, weights, plane, 0, sums + column);
        } else if (across.window.cell(column + Lanes - 1, 2) == across.length) {
          go_down<Edge::last>(*part, weights, plane, cell, sums + column);
        } else {
          go_down<Edge::none>(*part, weights, plane, cell, sums + column);
        }
      }
      sums += part->rows.count * across.count;
    }
  }

 private:
  /// The lane of a vector whose window has a cell of padding.
  enum class Edge { none, first, last };

  /// One vector of each row of results. `cell` is the first one under it that is no padding.
  template <Edge Padded>
  SINTER_HOST_FN static void go_down(const DepthwisePart<R>& part, const R (&weights)[9], const R* plane, Index cell,
                                     R* to) {
    const Sweep& down = part.work->sweeps[0];
    const Source source{plane + cell, part.work->source.strides[1], part.work->source.strides[2], down.length,
                        part.zeros};
    const Index pitch = part.work->sweeps[1].count;
    Index row = down.window.cell(part.rows.first, 0);
    Vector taps[3];
    Vector sum = {};
    Vector next = {};
    load<Padded>(taps, source.row(row++));
    add(sum, taps, weights);
    if constexpr (Stride == 1) {
      load<Padded>(taps, source.row(row++));
      add(sum, taps, weights + 3);
      add(next, taps, weights);
    }
    for (Index left = part.rows.count; left > 0; --left, to += pitch) {
      if constexpr (Stride == 2) {
        load<Padded>(taps, source.row(row++));
        add(sum, taps, weights + 3);
      }
      load<Padded>(taps, source.row(row++));
      add(sum, taps, weights + 6);
      Lane::store(to, sum);
      if constexpr (Stride == 1) {
        sum = next;
        add(sum, taps, weights + 3);
      }
      (Stride == 1 ? next : sum) = Vector{};
      add(Stride == 1 ? next : sum, taps, weights);
    }
  }

  struct Source {
    /// The processor would not foresee a walk down the columns, so each row fetches its like in the next channel.
    SINTER_HOST_FN const R* row(Index i) const {
      if (i < 0 || i >= rows) return zeros;
      prefetch(address_of(first + i * stride, channel_stride));
      return first + i * stride;
    }

    const R* first;
    Index channel_stride;
    Index stride;
    Index rows;
    const R* zeros;
  };

  SINTER_HOST_FN static void add(Vector& sum, const Vector (&taps)[3], const R* weights) {
    sum += taps[0] * weights[0];
    sum += taps[1] * weights[1];
    sum += taps[2] * weights[2];
  }

  /// The three taps of one row. One that has padding is its neighbour in that phase of the stride, shifted.
  template <Edge Padded>
  SINTER_HOST_FN static void load(Vector (&taps)[3], const R* cells) {
    constexpr int skipped = Padded == Edge::first ? 1 : 0;
    SINTER_UNROLL(3)
    for (int tap = skipped; tap < (Padded == Edge::last ? 2 : 3); ++tap)
      load_every<Stride, Lanes>(taps[tap], cells + tap - skipped);
    const Vector zero = {};
    constexpr std::make_integer_sequence<int, Lanes> lanes;
    if constexpr (Padded == Edge::first) shuffle<Shifted<Lanes - 1>>(taps[0], zero, taps[Stride], lanes);
    if constexpr (Padded == Edge::last) shuffle<Shifted<1>>(taps[2], taps[2 - Stride], zero, lanes);
  }

  template <int By>
  struct Shifted {
    static constexpr int source(int lane) { return lane + By; }
  };
};

template <class R>
[[gnu::noinline]] void correlate_depthwise(const Correlation<R>& work, const ResultMap& map) {
  constexpr int lanes = depthwise_lanes<R>;
  using Part = const DepthwisePart<R>*;
  const Index width = work.sweeps[1].count;
  const bool is_strided = work.sweeps[1].window.stride == 2;
  const auto kernel = width > lanes ? (is_strided ? narrow_clone<DepthwiseRows<R, lanes, 2>, Part>()
                                                  : narrow_clone<DepthwiseRows<R, lanes, 1>, Part>())
                                    : (is_strided ? narrow_clone<DepthwiseRows<R, lanes / 2, 2>, Part>()
                                                  : narrow_clone<DepthwiseRows<R, lanes / 2, 1>, Part>());
  const Index height = work.sweeps[0].count;
  const Index rows_at_once = even_part(height, larger(tuning::mapped_sums / width, tuning::least_depthwise_rows));
  const Index channels_at_once = larger(tuning::mapped_sums / (rows_at_once * width), 1);
  share_out(work.threads(), work.batch, work.groups, 1, [&](Index image, Range all) {
    const Index count = channels_at_once * rows_at_once * width;
    constexpr Index zero_count = 2 * lanes + 2;
    const R zeros[zero_count] = {};
    const Scratch scratch(static_cast<std::size_t>(count) * sizeof(R));
    R* const sums = static_cast<R*>(scratch.data());
    for (Index channel = all.first; channel < all.end(); channel += channels_at_once) {
      for (Index row = 0; row < height; row += rows_at_once) {
        const DepthwisePart<R> part{&work,
                                    image,
                                    {channel, smaller(channels_at_once, all.end() - channel)},
                                    {row, smaller(rows_at_once, height - row)},
                                    sums,
                                    zeros};
        kernel(&part);
        map.run({{image, 1}, part.rows, {0, width}}, part.channels,
                Strided<R>{sums, {0, part.rows.count * width, width, 1}});
      }
    }
  });
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::convolution
SINTER_STRICT_FLOAT_END
