#pragma once

#include "sinter/autograd/formula_rule.hpp"
#include "sinter/stages/concat.hpp"

// Operations that only move elements: views, concat and gathers. Their derivatives move them back.

namespace sinter::detail {

/// Adding to a view's gradient goes through each view under it, so a longer chain of them is broken up to spare the
/// stack.
inline constexpr int deepest_view = 16;

/// A view as the backward pass sees it, between all eight axes. The map is null for a reshape.
inline Viewing viewing_of(const AxisMap* map, Cover cover, int source_rank, int rank) {
  Viewing viewing{.map = {}, .cover = cover, .is_reshape = map == nullptr};
  if (map == nullptr) return viewing;
  const int added_to_source = max_rank - source_rank;
  viewing.map = axis_map([&](int axis) {
    const bool is_new = axis < max_rank - rank || map->source[axis - (max_rank - rank)] == AxisMap::new_axis;
    return is_new ? AxisMap::new_axis : added_to_source + map->source[axis - (max_rank - rank)];
  });
  viewing.map.sliced_axis = added_to_source + map->sliced_axis;
  viewing.map.start = map->start;
  viewing.map.step = map->step;
  return viewing;
}

/// Lets a view's users write to its source's gradient, where strides can express that.
inline void look_through(Viewing& viewing, const FullShape& shape, const Viewing& source, const FullShape& from) {
  if (viewing.cover == Cover::repeats || source.depth == deepest_view) return;
  const FullShape strides = source.depth > 0 ? source.strides : dense_operand(nullptr, nullptr, from, 1).strides;
  if (!viewing.is_reshape) {
    remap_strides(viewing.map, strides.values, max_rank, viewing.strides.values);
  } else if (!reshape_strides(from.dims(), strides.values, shape.dims(), viewing.strides.values)) {
    return;
  }
  viewing.depth = source.depth + 1;
}

template <class T, class Device>
[[gnu::noinline]] History<Device>* view_entry(Recording<Device>& recording, History<Device>* source, const AxisMap* map,
                                              Cover cover, int source_rank, Dims shape) {
  History<Device>* entry = recording.new_entry(shape, {source});
  if (entry == nullptr) return nullptr;
  entry->source = source;
  entry->viewing = viewing_of(map, cover, source_rank, shape.rank);
  look_through(entry->viewing, entry->shape, source->viewing, source->shape);
  entry->set_rule([entry](Backward<T, Device> pass, const Gradient& gradient) {
    switch (entry->viewing.cover) {
      case Cover::part: return pass.add(pass.accumulate_in_source(*entry), gradient);
      case Cover::repeats: return pass.give(entry->source, gradient);
      case Cover::all_once: break;
    }
    Viewing undoing = entry->viewing;
    undoing.map = inverse(undoing.map, max_rank);
    Gradient undone = gradient;
    pass.apply_view(undone.tensor, undoing, entry->source->shape);
    pass.give(entry->source, undone);
  });
  return entry;
}

/// Windows may overlap, so their gradients are added in turns, each of parts that do not: a step's worth of every
/// window, or one whole window, whichever takes fewer.
template <class T, class Device>
[[gnu::noinline]] History<Device>* unfold_entry(Recording<Device>& recording, History<Device>* source,
                                                const AxisMap& map, Dims shape) {
  History<Device>* entry = recording.new_entry(shape, {source});
  if (entry == nullptr) return nullptr;
  entry->set_rule([source, map, rank = shape.rank](Backward<T, Device> pass, const Gradient& gradient) {
    Accumulation sum = pass.accumulate_in(*source);
    pass.move_previous_to_target(sum);
    remap(sum.target, map, rank - 1, gradient.shape().dims(rank));
    const int windows_axis = max_rank - rank + static_cast<int>(map.sliced_axis);
    const bool by_windows = gradient.shape()[windows_axis] < divide_up(gradient.shape()[last_axis], map.step);
    const int axis = by_windows ? windows_axis : last_axis;
    const Index length = gradient.shape()[axis];
    for (Index first = 0, turn = by_windows ? 1 : map.step; first < length; first += turn) {
      const Index size = smaller(turn, length - first);
      const Operand target = narrowed(sum.target, axis, first, size);
      pass.add({target, {target}},
               Gradient{narrowed(gradient.tensor, axis, first, size), gradient.factor, gradient.is_uniform});
    }
  });
  return entry;
}

/// A view of a leaf as a leaf. The map is null for a reshape, whose copy, if it needs one, the recording holds.
template <class T, int From, int Rank, class Device>
[[gnu::noinline]] Leaf<T, Rank, Device> view_of_leaf(Recording<Device>& recording, const Leaf<T, From, Device>& x,
                                                     const AxisMap* map, const Shape<Rank>& shape) {
  require_fresh(x);
  Leaf<T, Rank, Device> view(x.storage, x.data, shape, {}, x.place, x.write_count);
  if (map != nullptr) {
    const Index offset = remap_strides(*map, x.strides.values, Rank, view.strides.values);
    if (offset != 0 && view.numel() != 0) view.data += offset;
  } else if (!reshape_strides(x.extents.dims(), x.strides.values, shape.dims(), view.strides.values)) {
    Storage* copy =
        recording.hold(copy_compactly(x.place, *x.storage, x.data, x.extents.dims(), x.strides.dims(), sizeof(T)));
    view = {copy, static_cast<T*>(copy->data), shape, row_major_strides(shape), x.place, copy->write_count()};
  }
  return view;
}

template <class Op>
  requires(kind_of<Op> == Kind::view)
struct Derivative<Op> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto source = recording.record(at<0>(node.children));
    History<Device>* entry = nullptr;
    if constexpr (passes_gradient<N> && std::same_as<Op, Unfold>) {
      entry = unfold_entry<Computed<ValueOf<N>>>(recording, source.history, node.op.map, node.extents.dims());
    } else if constexpr (passes_gradient<N>) {
      entry = view_entry<Computed<ValueOf<N>>>(recording, source.history, map_of(node.op), Op::cover,
                                               ChildOf<0, N>::rank, node.extents.dims());
    }
    // A flip stays lazy, so that no Variable gets negative strides.
    if constexpr (decltype(source.value)::kind == Kind::leaf && !std::same_as<Op, Flip>) {
      return recorded(view_of_leaf(recording, source.value, map_of(node.op), node.extents), entry);
    } else {
      return recorded(with_children(node, source.value), entry);
    }
  }
};

template <class T, class Device, int Count>
struct ConcatRule {
  void operator()(Backward<T, Device> pass, const Gradient& gradient) const {
    Index begin = 0;
    for (int i = 0; i < Count; begin += sizes[i++]) {
      pass.give(inputs[i], {narrowed(gradient.tensor, axis, begin, sizes[i]), gradient.factor, gradient.is_uniform});
    }
  }

  int axis;
  History<Device>* inputs[Count];
  Index sizes[Count];
};

template <int Axis>
struct Derivative<Concat<Axis>> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    return [&]<int... I>(Ints<I...>) {
      const Pack<decltype(recording.record(at<I>(node.children)))...> parts{
          {{recording.record(at<I>(node.children))}...}};
      History<Device>* entry = recording.new_entry(node.extents.dims(), {at<I>(parts).history...});
      if (entry != nullptr) {
        entry->set_rule(ConcatRule<Computed<ValueOf<N>>, Device, N::arity>{
            max_rank - N::rank + Axis, {at<I>(parts).history...}, {at<I>(node.children).extents.values[Axis]...}});
      }
      return recorded(with_children(node, at<I>(parts).value...), entry);
    }(CountTo<N::arity>{});
  }
};

/// The rule of a concat whose parts only the running program can count is an array of these, up to one of negative
/// size.
template <class Device>
struct JoinedPart {
  History<Device>* input;
  /// One of the eight.
  int axis;
  Index size;

  template <class T>
  static void pass_back(const void* parts, Evaluation<Device>& evaluation, const Gradient& gradient) {
    Index begin = 0;
    for (const auto* part = static_cast<const JoinedPart*>(parts); part->size >= 0; begin += part++->size) {
      Backward<T, Device>(evaluation)
          .give(part->input,
                {narrowed(gradient.tensor, part->axis, begin, part->size), gradient.factor, gradient.is_uniform});
    }
  }
};

/// Gives a large parameter its first gradient since `zero_grad`, from a gather of a small part of it. Where the last
/// was one too, it clears only what that wrote, so that the work follows the batch and not the table. A GPU would lose
/// more by the launches than it gains, and a replay cannot know what happened before it.
template <class T, class Device>
bool try_clearing_only_picked(Backward<T, Device> pass, History<Device>& source, const GatherLayout& layout,
                              const Operand& indices, const Operand& values) {
  constexpr Index least_ratio = 4;
  if (!source.has_own_buffer || source.viewing.depth > 0 || *current_capture != 0 || values.shape.count() == 0 ||
      source.shape.count() < least_ratio * values.shape.count()) {
    return false;
  }
  auto& table = static_cast<Trainable<T, Device>&>(source);
  if (table.has_gradient()) return false;
  const auto* const last = table.only_picked();
  Accumulation sum = pass.accumulate_in(source);
  if (last == nullptr) {
    pass.move_previous_to_target(sum);
  } else {
    const Operand zero = pass.evaluated(pass.uniform(0, single_element));
    launch_scatter<T, T, false>(pass.evaluation, {pass.evaluation, last->layout, sum.target, last->indices, zero},
                                sum.target, last->shape.dims());
  }
  scatter_add<T, T>(pass.evaluation, layout, sum.target, indices, values, values.shape.dims());
  table.note_only(
      {layout, pass.evaluation.compacted(indices, indices.shape, "copy, to clear these places later"), values.shape});
  return true;
}

template <class T, class Device>
[[gnu::noinline]] History<Device>* gather_entry(Recording<Device>& recording, const GatherLayout& layout,
                                                History<Device>* source, const TrackedOperand<Device>& indices,
                                                Dims shape) {
  History<Device>* entry = recording.new_entry(shape, {source});
  if (entry == nullptr) return nullptr;
  entry->set_rule([layout, source, picked = indices.saved_in(*entry, layout.name)](Backward<T, Device> pass,
                                                                                   const Gradient& gradient) {
    const Operand values = pass.in_memory(gradient);
    if constexpr (Abilities<Device>::has_host_memory) {
      if (try_clearing_only_picked(pass, *source, layout, picked, values)) return;
    }
    Accumulation sum = pass.accumulate_in(*source);
    pass.move_previous_to_target(sum);
    scatter_add<T, T>(pass.evaluation, layout, sum.target, picked, values, values.shape.dims());
  });
  return entry;
}

template <class Op>
  requires(kind_of<Op> == Kind::gather)
struct Derivative<Op> {
  template <class Device, class N>
  static auto record(Recording<Device>& recording, const N& node) {
    const auto source = recording.record(at<0>(node.children));
    const auto indices = recording.store(at<1>(node.children));
    return recorded(with_children(node, source.value, indices.value),
                    gather_entry<Computed<ValueOf<N>>, Device>(
                        recording, gather_layout<Op, ChildOf<0, N>::rank, ChildOf<1, N>::rank>, source.history, indices,
                        node.extents.dims()));
  }
};

}  // namespace sinter::detail
