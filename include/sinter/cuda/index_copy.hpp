#pragma once

#include "sinter/cuda/last_writers.hpp"
#include "sinter/cuda/tiling.hpp"
#include "sinter/stages/index_copy.hpp"

// index_copy is a map whose results are stored at indexed places. After the slots of the values come two more: the
// ordinal of each element's index, and the target as a gather would read it. A bad index stops all writing.

namespace sinter::detail {
namespace cuda {

/// Each block finds the last writers among this many indices by itself, in 32 KiB of shared memory. More take a launch.
inline constexpr Index most_indices_in_block = 4096;
/// Ordinals and the places of the hash table are counted in 32 bits.
inline constexpr Index most_copied_indices = Index{1} << 30;

/// With no indices, every element is stored where the target's strides put it.
template <class Tree, class I>
struct IndexedValues {
  Tree tree;
  LastWriters<I> writers;
};

template <class Tree, class I>
struct IndexCopyParameters {
  Table<Tree::slots + 2> table;
  Tiling tiling;
  Index tiles;
  IndexedValues<Tree, I> values;
};

template <class I, int Width, int Count>
struct IndexedStorer : Loader<Width, Count> {
  template <int Ordinals, class T>
  SINTER_DEVICE_FN void store(const Vector<T, Width>& vector) const {
    constexpr int target = Ordinals + 1;
    const Table<Count>& all = this->table;
    const Place own = this->place;
    const Lanes<Index, Width> ordinals = positions_at<Width>(all.slots[Ordinals], this->offsets.of[Ordinals], own);
    // Stores the first `count` elements of a vector from one lane on, if their index is the one to write.
    const auto store_from = [&](int lane, int count, const Vector<T, Width>& elements) {
      const Index row = writers.count > 0 ? writers.place_of(ordinals[lane]) : 0;
      if (writers.count == 1 && !writers.check(0, row, all.fault)) return;
      if (writers.count > 1 && !writers.is_last(ordinals[lane], row)) return;
      Offsets<Count> moved;
      moved.of[target] = this->offsets.of[target] + row * all.slots[target].gather_stride;
      const Place part{own.column + lane * own.pitch, own.pitch, count};
      Loader<Width, Count>{all, moved, part}.template store<target>(elements);
    };
    if (all.slots[Ordinals].column_stride == 0) return store_from(0, own.count, vector);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      if (lane < own.count) store_from(lane, 1, Vector<T, Width>{{vector.elements[lane]}});
    }
  }

  const LastWriters<I>& writers;
};

template <class Tree, class T, class I>
__global__ void __launch_bounds__(block_threads)
    index_copy_kernel(const __grid_constant__ IndexCopyParameters<Tree, I> given) {
  constexpr int width = width_of<Tree, Pack<T>>;
  constexpr int count = Tree::slots + 2;
  LastWriters<I> writers = given.values.writers;
  if (writers.count > 1) {
    if (writers.entries == nullptr) writers.enter_all_in_block(given.table.fault);
    if (writers.has_bad_index()) return;
  }
#pragma unroll 1
  for (Index number = blockIdx.x; number < given.tiles; number += gridDim.x) {
    Offsets<count> offsets;
    Place place;
    const Tile tile = tile_of(given.tiling, number, width);
    if (!locate<width>(given.table, given.tiling, tile, static_cast<int>(threadIdx.x), offsets, place)) continue;
    store_results<Pack<T>>(given.values.tree, IndexedStorer<I, width, count>{{given.table, offsets, place}, writers});
  }
}

/// Fills the table and the tiling, and returns the number of tiles.
[[gnu::noinline]] inline Index plan_index_copy(const Stage<Cuda>& stage, Layout& layout, Slot* slots, Tiling& tiling,
                                               int width) {
  Loops loops(stage.shape, all_axes);
  loops.merge(stage.operands, {});
  TableWriter table(layout, slots, stage.operands, {});
  table.set_columns(loops);
  table.add_loops(loops, 1);
  table.choose_width(width, stage.operands, {});
  tiling.rows = loops.turns(1);
  tiling.shift = log2_up(smaller(divide_up(layout.columns, width), block_threads));
  tiling.tile_rows = block_threads >> tiling.shift;
  cut_columns(tiling, {}, table, layout, width, warp_size);
  return tiling.column_tiles.value * divide_up(tiling.rows, tiling.tile_rows);
}

template <class Tree, class T, class I>
void launch_index_copy(const Stage<Cuda>& stage) {
  IndexCopyParameters<Tree, I> given{{}, {}, 0, *static_cast<const IndexedValues<Tree, I>*>(stage.tree)};
  given.tiles = plan_index_copy(stage, given.table, given.table.slots, given.tiling, width_of<Tree, Pack<T>>);
  const LastWriters<I>& writers = given.values.writers;
  // Blocks that each build the table take many tiles, so that few have to build it.
  const bool builds_table = writers.count > 1 && writers.entries == nullptr;
  const auto blocks = static_cast<unsigned>(smaller(given.tiles, builds_table ? plenty_of_blocks : INT32_MAX));
  if (stage.reporting.note != nullptr &&
      stage.reporting.say({counted(blocks, "block"), ", ", access_name(given.table.is_wide)})) {
    return;
  }
  Launch launch(stage.device, stage.label);
  given.table.fault = launch.index_fault();
  launch_kernel(launch, reinterpret_cast<const void*>(&index_copy_kernel<Bare<Tree>, Bare<T>, Bare<I>>), blocks,
                block_threads, &given, builds_table ? writers.entry_count() * Index{sizeof(int)} : 0);
}

/// One index_copy of elements of type T at indices of type I, whatever its values.
template <class T, class I>
class IndexCopyRun {
 public:
  [[gnu::noinline]] IndexCopyRun(Evaluation<Cuda>& evaluation, const GatherLayout& layout, const Operand& target,
                                 const Operand& indices, Dims shape)
      : evaluation_(evaluation), shape_(full_shape(shape)), picked_(target), inputs_{indices, indices} {
    const Index count = indices.shape.count();
    if (count > most_copied_indices) {
      fail<ShapeError>(
          {"index_copy: a GPU takes at most ", most_copied_indices, " indices, not ", count, ". Split them"});
    }
    ordinals_ = dense_operand(nullptr, nullptr, indices.shape, sizeof(Index));
    ordinals_.source = Source::positions;
    align_gather(ordinals_, layout.index_rank, picked_, layout.source_rank, layout.axis, layout.along);
    Operand& list = inputs_[0];
    if (overlap(list, target)) list = evaluation.compacted(list, list.shape, "copy, as the indices overlap the target");
    evaluation.reshape(list, indices.shape.dims(), {&count, 1});
    writers_ = {reinterpret_cast<const I*>(list.address()),
                list.strides[last_axis],
                picked_.length,
                static_cast<int>(count),
                log2_up(count) + 1,
                nullptr};
    if (count <= most_indices_in_block) return;
    const Index entries = writers_.entry_count();
    Operand& table = inputs_[1] = evaluation.temporary(full_shape({&entries, 1}), sizeof(int));
    writers_.entries = reinterpret_cast<int*>(table.address());
    Stage<Cuda> stage({"index_copy: the last of repeated indices"}, &launch_last_writers<I>, &writers_, {&list, 1},
                      {&table, 1});
    evaluation.launch(stage);
  }

  /// The operands are those of the tree, with room for two more.
  template <class Tree>
  void run(const Tree& tree, Operand* operands) {
    bool overlaps = false;
    for (int slot = 0; slot < Tree::slots; ++slot) overlaps = overlaps || overlap(operands[slot], picked_);
    if (!overlaps) return launch(tree, operands, picked_, writers_);
    Operand stored[3] = {evaluation_.temporary(shape_, sizeof(T))};
    launch(tree, operands, stored[0], {});
    launch(Input<T>{}, stored, picked_, writers_);
  }

 private:
  template <class Tree>
  void launch(const Tree& tree, Operand* operands, const Operand& target, const LastWriters<I>& writers) {
    operands[Tree::slots] = ordinals_;
    operands[Tree::slots + 1] = target;
    const IndexedValues<Tree, I> values{tree, writers};
    // It stands for the elements that are written, wherever the indices put those.
    Operand written = dense_operand(target.storage, target.base, shape_, sizeof(T));
    Stage<Cuda> stage({"index_copy", &Tree::formula}, &launch_index_copy<Tree, T, I>, &values,
                      {operands, Tree::slots + 2}, {&written, 1});
    evaluation_.touch({inputs_, 2}, Access::read);
    evaluation_.launch(stage);
  }

  Evaluation<Cuda>& evaluation_;
  FullShape shape_;
  Operand ordinals_;
  Operand picked_;
  /// The indices along one axis, and the hash table if that is in the GPU's memory.
  Operand inputs_[2];
  LastWriters<I> writers_;
};

}  // namespace cuda

template <int Axis>
struct DeviceKernel<IndexCopy<Axis>, Cuda> {
  template <class E>
  static void run(Evaluation<Cuda>& evaluation, OperandList targets, const E& root) {
    if (root.numel() == 0) return;
    Operand indices;
    store(evaluation, at<1>(root.children), indices);
    Operand operands[TreeOf<Cuda, ChildOf<0, E>>::slots + 2];
    Binder<Cuda> binder{evaluation, operands};
    const auto tree = detail::bind(binder, at<0>(root.children));
    cuda::IndexCopyRun<ValueOf<E>, ValueOf<ChildOf<1, E>>>(evaluation, IndexCopy<Axis>::template layout_in<E>(),
                                                           targets[0], indices, root.extents.dims())
        .run(tree, operands);
  }
};

}  // namespace sinter::detail
