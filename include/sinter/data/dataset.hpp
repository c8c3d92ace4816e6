#pragma once

// What a data set is, and how its samples become a batch.

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "sinter/lower/eval.hpp"

namespace sinter::detail {

template <class D>
concept GivesBatches = requires(const D& dataset, const std::vector<Index>& indices) { dataset.get_batch(indices); };
template <class D>
concept GivesSamples = requires(const D& dataset, Index index) { dataset.get(index); };
template <class D>
concept Sized = requires(const D& sized) { static_cast<Index>(sized.size()); };

/// A data set has `size()`, and one of these. Several workers may call them at once.
///
///   get(Index)                              a tensor, a number, or a std::tuple or std::pair of those, to be stacked
///   get_batch(const std::vector<Index>&)    anything: it is the batch
template <class D>
concept Dataset = Sized<D> && (GivesBatches<D> || GivesSamples<D>);

/// A sampler has `size()`, and `indices()`, which gives that many samples for one epoch.
template <class S>
concept Sampler = Sized<S> && requires(const S& sampler) { std::vector<Index>(sampler.indices()); };

/// Returns the data set that a loader holds, either directly or through any kind of pointer.
template <class Held>
const auto& dataset_in(const Held& held) {
  if constexpr (!Sized<Held> && requires { *held; }) {
    if (!held) fail<ValueError>({"DataLoader: the pointer to the data set is null"});
    return *held;
  } else {
    return held;
  }
}

template <class X>
concept TupleLike = requires { std::tuple_size<X>::value; };

/// Allocates a batch for `count` samples like this one. Samples that are plain numbers are gathered on Host.
template <class Sample>
auto allocate_batch(const Sample& sample, Index count) {
  if constexpr (TupleLike<Sample>) {
    return std::apply([&](const auto&... parts) { return std::make_tuple(allocate_batch(parts, count)...); }, sample);
  } else if constexpr (TensorLike<Sample>) {
    Shape<Sample::rank + 1> shape{{count}};
    for (int axis = 0; axis < Sample::rank; ++axis) shape.values[axis + 1] = sample.shape().values[axis];
    return allocate<ValueOf<Sample>>("DataLoader", shape, sample.device());
  } else {
    static_assert(Element<Sample>,
                  "sinter: get(index) gives a tensor, a number of a type that tensors hold, or a std::tuple of those; "
                  "for anything else, write get_batch(indices) instead");
    return allocate<Sample>("DataLoader", Shape<1>{{count}}, Host{});
  }
}

template <class Batch, class Sample>
void put_in_batch(const Batch& batch, Index row, const Sample& sample, Index index) {
  if constexpr (TupleLike<Sample>) {
    [&]<int... I>(Ints<I...>) {
      (put_in_batch(std::get<I>(batch), row, std::get<I>(sample), index), ...);
    }(CountTo<std::tuple_size_v<Sample>>{});
  } else if constexpr (TensorLike<Sample>) {
    const auto place = sinter::select<0>(batch, row);
    if (place.shape() != sample.shape()) {
      fail<ShapeError>({"DataLoader: the samples of a batch need one shape, but sample ", index, " has ",
                        sample.shape().dims(), " and the first has ", place.shape().dims(),
                        ". Pad them in get, or write get_batch"});
    }
    place.assign(sample);
  } else {
    batch.data()[row] = sample;
  }
}

template <Dataset D>
auto fetch_batch(const D& dataset, const std::vector<Index>& indices) {
  if constexpr (GivesBatches<D>) {
    return dataset.get_batch(indices);
  } else {
    const auto count = static_cast<Index>(indices.size());
    const auto& first = dataset.get(count > 0 ? indices[0] : 0);  // Even an empty batch needs its shapes.
    auto batch = allocate_batch(first, count);
    if (count > 0) put_in_batch(batch, 0, first, indices[0]);
    for (Index row = 1; row < count; ++row) put_in_batch(batch, row, dataset.get(indices[row]), indices[row]);
    return batch;
  }
}

}  // namespace sinter::detail
