#pragma once

#include <utility>

#include "sinter/autograd/recording.hpp"

// Operations that only move elements: views, concat and gathers. Their derivatives move them back.

namespace sinter::detail {

/// Opening a view opens its source, so a longer chain of them is broken up to spare the stack.
inline constexpr int deepest_view = 16;

[[gnu::noinline]] inline Viewing viewing_of(Reshape /*op*/, int /*source_rank*/, int /*rank*/) {
  Viewing viewing;
  viewing.is_reshape = true;
  return viewing;
}

/// The same map between all eight axes.
inline AxisMap widened(const AxisMap& map, int source_rank, int rank) {
  AxisMap wide;
  for (int& source : wide.source) source = AxisMap::new_axis;
  for (int axis = 0; axis < rank; ++axis) {
    if (map.source[axis] == AxisMap::new_axis) continue;
    wide.source[max_rank - rank + axis] = max_rank - source_rank + map.source[axis];
    wide.step[max_rank - rank + axis] = map.step[axis];
  }
  for (int axis = 0; axis < source_rank; ++axis) wide.start[max_rank - source_rank + axis] = map.start[axis];
  return wide;
}

template <Cover How>
[[gnu::noinline]] Viewing viewing_of(const Remap<How>& op, int source_rank, int rank) {
  Viewing viewing;
  viewing.map = widened(op.map, source_rank, rank);
  viewing.cover = How;
  return viewing;
}

/// Lets a view's users write to its source's gradient, where strides can express that.
inline void look_through(Viewing& viewing, const WideShape& shape, const Viewing& source, const WideShape& from) {
  if (viewing.cover == Cover::repeats || source.depth == deepest_view) return;
  const WideShape strides = source.depth > 0 ? source.strides : row_major_strides(from);
  if (!viewing.is_reshape) {
    remap_strides(viewing.map, strides.dims(), max_rank, viewing.strides.values);
  } else if (!reshape_strides(from.dims(), strides.values, shape.dims(), viewing.strides.values)) {
    return;
  }
  viewing.depth = source.depth + 1;
}

template <class T, class Device>
[[gnu::noinline]] HistoryRef<T, Device> view_entry(const HistoryRef<T, Device>& source, const Viewing& viewing,
                                                   Dims shape) {
  if (!source) return nullptr;
  HistoryRef<T, Device> entry = new_entry<T>(shape, source->device, source);
  entry->source = source.get();
  entry->viewing = viewing;
  look_through(entry->viewing, entry->shape, source->viewing, source->shape);
  set_rule(*entry, [&self = *entry](const Gradient<T, Device>& gradient) {
    if (self.viewing.cover == Cover::part) return add_to(open_in_source(self), elements(gradient));
    if (self.viewing.cover == Cover::repeats) return give(self.source, gradient);
    Viewing undoing = self.viewing;
    undoing.map = inverse(self.viewing.map, max_rank);
    give(self.source, gradient.with(viewed(gradient.tensor, undoing, self.source->shape)));
  });
  return entry;
}

template <>
struct Derivative<Kind::view> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    auto source = recording.record(at<0>(node.children));
    HistoryRef<ValueOf<N>, Device> entry;
    if constexpr (passes_gradient<N>)
      entry = view_entry(source.history, viewing_of(node.op, ChildOf<0, N>::rank, N::rank), node.shape().dims());
    if constexpr (decltype(source.value)::kind == Kind::leaf) {
      return recorded(leaf(view(value_of(source.value), node.op, node.shape())), std::move(entry));
    } else {
      return recorded(with_children(node, std::move(source.value)), std::move(entry));
    }
  }
};

template <>
struct Derivative<Kind::concat> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    return [&]<int... I>(Ints<I...>) {
      using T = ValueOf<N>;
      constexpr int axis = N::op_type::axis;
      InOrder parts{recording.record(at<I>(node.children))...};
      auto entry = new_entry<T>(node.shape().dims(), node.device(), at<I>(parts.all).history...);
      if (entry) {
        set_rule(*entry, Split<T, Device>{max_rank - N::rank + axis,
                                          {{at<I>(parts.all).history.get(), at<I>(node.children).shape()[axis]}...}});
      }
      return recorded(with_children(node, std::move(at<I>(parts.all).value)...), std::move(entry));
    }(CountTo<N::arity>{});
  }

 private:
  template <class T, class Device>
  struct Split {
    struct Part {
      History<T, Device>* input;
      Index size;
    };

    void operator()(const Gradient<T, Device>& gradient) const {
      Remap<Cover::part> piece;
      WideShape shape = gradient.shape();
      for (const Part& part : parts) {
        shape.values[axis] = part.size;
        give(part.input, gradient.with(view(gradient.tensor, piece, shape)));
        piece.map.start[axis] += part.size;
      }
    }

    int axis;
    std::vector<Part> parts;
  };
};

template <>
struct Derivative<Kind::gather> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    auto source = recording.record(at<0>(node.children));
    const auto indices = recording.store(at<1>(node.children)).value();
    auto entry = new_entry<ValueOf<N>>(node.shape().dims(), node.device(), source.history);
    if (entry) {
      set_scatter_rule<typename N::op_type>(*entry, source.history.get(), ChildOf<0, N>::rank,
                                            save(*entry, N::op_type::name, indices), ChildOf<1, N>::rank);
    }
    return recorded(with_children(node, std::move(source.value), leaf(indices)), std::move(entry));
  }

 private:
  template <class Op, class T, class I, class Device>
  static void set_scatter_rule(History<T, Device>& entry, History<T, Device>* source, int rank,
                               const Wide<I, Device>& indices, int index_rank) {
    set_rule(entry, [=](const Gradient<T, Device>& gradient) {
      const Wide<T, Device> values = in_memory(gradient);
      Opened<T, Device> opened = detail::open(*source);
      opened.settle();
      Evaluation<Device> evaluation(source->device);
      scatter_add<T, Op>(evaluation, operand_of(opened.target), rank, operand_of(indices), index_rank,
                         operand_of(values), values.shape().dims());
    });
  }
};

}  // namespace sinter::detail
