#pragma once

#include "sinter/cuda/attention/owners.hpp"

// What the options do to a warp's scores for one tile. Masks, biases and dropout are computed as any map is, along
// the keys, and reach the threads that hold the scores through the warp's shared memory.

namespace sinter::detail::cuda {

/// e^x for x <= 0, times 2^Lift. For float it is one multiply-add and one approximation, good to 2 ulp.
template <int Lift = 0, class C>
SINTER_DEVICE_FN C fast_decay(C x) {
  if constexpr (std::same_as<C, float>) {
    constexpr float log2_e = 1.44269504F;
    x = Lift == 0 ? x * log2_e : x * log2_e + Lift;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  } else {
    static_assert(Lift == 0);
    return math::exp(x);
  }
}

/// The four random words from a position that is a multiple of 4.
SINTER_DEVICE_FN Words random_words_at(const Slot& slot, Index position) {
  const auto* replay = reinterpret_cast<const std::uint64_t*>(slot.data);
  const std::uint64_t counter = slot.counter + static_cast<std::uint64_t>(position >> 2);
  return philox(replay != nullptr ? replay[0] : slot.seed, replay != nullptr ? replay[1] + counter : counter);
}

template <class Owner, class Block>
class TileScores {
  using C = typename Block::C;
  using Tree = typename Block::tree_type;
  using Products = typename Block::Products;

 public:
  SINTER_DEVICE_FN TileScores(const Owner& owner, StreamedTile its_tile) : tile(its_tile), owner_(owner) {
    const Block& block = owner.block;
    bool sees_any = false;
    bool sees_all = true;
#pragma unroll
    for (int i = 0; i < Products::rows; ++i) {
      const Sight sight = sights_[i] = owner.sight(tile, i);
      sees_any |= ::max(sight.begin, tile.first) < at_most(sight.end, tile.first + Block::tile_rows);
      sees_all &= sight.begin <= tile.first && sight.end >= tile.first + Block::tile_rows;
    }
    is_seen = owner.rows > 0 && __any_sync(~0U, sees_any) != 0;
    is_whole = __all_sync(~0U, sees_all) != 0;
    if constexpr (Tree::has_offsets) {
      if (is_seen) {
        const bool shows_any =
            stage(block.scratch(), math::lowest<C>(), block.plan.offsets_vary_by_row,
                  [&](const auto& loader) { return fetch<Tree::offsets_slot>(block.tree.offsets, loader); });
        is_seen = __any_sync(~0U, shows_any) != 0;
      }
    }
    if (drops() && is_seen)
      stage(block.kept(), std::uint8_t{0}, true, [&](const auto& loader) { return draw_kept(loader); });
  }

  /// Whether the positions and the key count let row i of a fragment see its column j.
  SINTER_DEVICE_FN bool is_in_sight(int i, int j) const {
    const int row = tile.first + Products::score_column(j);
    return (!Owner::owns_keys || row >= sights_[i].begin) && row < sights_[i].end;
  }

  SINTER_DEVICE_FN bool drops() const { return owner_.block.plan.drops; }
  SINTER_DEVICE_FN bool is_kept(int i, int j) const { return owner_.block.kept()[place_of(i, j)] != 0; }

  /// The score of a product, which may be minus infinity. The functor's derivative there multiplies `gradient`.
  template <class Slope = void>
  SINTER_DEVICE_FN C score(C product, [[maybe_unused]] int i, [[maybe_unused]] int j,
                           [[maybe_unused]] C* gradient = nullptr) const {
    const Block& block = owner_.block;
    C score = math::product(product, static_cast<C>(block.plan.scale));
    C offset = 0;
    if constexpr (Tree::has_offsets) score += offset = block.scratch()[place_of(i, j)];
    if constexpr (Tree::has_functor) {
      const Positions at = positions_of(i, j);
      if constexpr (!std::is_void_v<Slope>) *gradient *= Slope::of(block.tree.functor, score, at.query, at.key);
      score = math::rounded(static_cast<C>(block.tree.functor(score, at.query, at.key)));
    }
    return offset == math::lowest<C>() ? offset : score;
  }

  const StreamedTile tile;
  /// Whether this warp has any score that counts, and whether all of them are in sight.
  bool is_seen, is_whole;

 private:
  struct Positions {
    Index query, key;
  };

  SINTER_DEVICE_FN static int place_of(int i, int j) {
    return Products::row(i) * scratch_pitch + Products::score_column(j);
  }

  /// Padding repeats a real position, and a query before the first key stands at 0, so a functor may look up a table.
  SINTER_DEVICE_FN Positions positions_of(int i, int j) const {
    const int streamed = tile.first + at_most(Products::score_column(j), owner_.rows_in(tile) - 1);
    if constexpr (Owner::owns_keys) {
      return {::max(streamed + sights_[i].shift, 0), owner_.first_key + at_most(Products::row(i), owner_.rows - 1)};
    } else {
      return {::max(owner_.own_query(Products::row(i)).query + sights_[i].shift, 0), streamed};
    }
  }

  /// The rows of the random words are padded, so that the keys of a place share one counter.
  SINTER_DEVICE_FN Lanes<bool, scratch_lanes> draw_kept(const Loader<scratch_lanes, Block::count>& loader) const {
    const Slot& slot = loader.table.slots[Tree::words_slot];
    const Words words = random_words_at(slot, slot.origin + loader.offsets.of[Tree::words_slot] + loader.place.column);
    const KeptByDropout is_kept = owner_.block.plan.is_kept;
    return {is_kept(words.word[0]), is_kept(words.word[1]), is_kept(words.word[2]), is_kept(words.word[3])};
  }

  /// Writes what `read(loader)` gives as [own row, streamed row], and says whether this thread met other than `none`.
  template <class U, class Read>
  SINTER_DEVICE_FN bool stage(U* to, U none, bool varies_by_row, const Read& read) const {
    constexpr int threads_in_row = (Owner::owns_keys ? warp_rows : Block::tile_rows) / scratch_lanes;
    const ScoreWindow window = owner_.window(tile);
    const int key = lane_in_warp() % threads_in_row * scratch_lanes;
    const int first_row = lane_in_warp() / threads_in_row;
    const Place place{window.first_key + key, 1, at_most(window.keys - key, scratch_lanes)};
    Vector<U, scratch_lanes> vector;
    bool has_any = false;
    __syncwarp();
#pragma unroll 1
    for (int row = first_row; place.count > 0 && row < window.queries; row += warp_size / threads_in_row) {
      if (varies_by_row || row == first_row) {
        const QueryPlace query = owner_.query_at(tile, row);
        const Offsets<Block::count> offsets = owner_.block.at_query(query.member, query.query);
        const auto reader = read(Loader<scratch_lanes, Block::count>{owner_.block.table, offsets, place});
#pragma unroll
        for (int lane = 0; lane < scratch_lanes; ++lane) {
          vector.elements[lane] = reader[lane];
          has_any |= vector.elements[lane] != none;
        }
      }
      if constexpr (Owner::owns_keys) {
#pragma unroll
        for (int lane = 0; lane < scratch_lanes; ++lane) to[(key + lane) * scratch_pitch + row] = vector.elements[lane];
      } else {
        *reinterpret_cast<Vector<U, scratch_lanes>*>(to + row * scratch_pitch + key) = vector;
      }
    }
    __syncwarp();
    return has_any;
  }

  const Owner& owner_;
  Sight sights_[Products::rows];
};

}  // namespace sinter::detail::cuda
