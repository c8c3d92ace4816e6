#pragma once

#include <cstdint>

#include "sinter/cuda/indexing.hpp"

// How a thread's elements of one operand get from memory into registers, and back.
//
// A warp runs on after a load until an instruction reads the loaded register. So whatever converts, unpacks or reorders
// elements must stay out of the branch that loads them, or each load waits for the one before it.

namespace sinter::detail::cuda {

template <class T, int Width>
struct Lanes {
  SINTER_DEVICE_FN T operator[](int lane) const { return values[lane]; }
  T values[Width];
};

template <class T>
struct Uniform {
  SINTER_DEVICE_FN T operator[](int /*lane*/) const { return value; }
  T value;
};

template <int Bytes>
struct WordOf;
template <>
struct WordOf<1> : std::type_identity<std::uint8_t> {};
template <>
struct WordOf<2> : std::type_identity<std::uint16_t> {};
template <>
struct WordOf<4> : std::type_identity<std::uint32_t> {};
template <>
struct WordOf<8> : std::type_identity<std::uint64_t> {};

/// Elements as memory holds them, moved in accesses of up to 16 bytes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Vector {
  using Element = std::conditional_t<std::is_floating_point_v<T>, T, typename WordOf<sizeof(T)>::type>;

  SINTER_DEVICE_FN static Computed<T> decode(Element element) {
    if constexpr (Half<T>) {
      return T::from_bits(element);
    } else {
      return static_cast<T>(element);
    }
  }

  SINTER_DEVICE_FN Computed<T> get(int lane) const { return decode(elements[lane]); }
  SINTER_DEVICE_FN void set(int lane, Computed<T> value) {
    if constexpr (Half<T>) {
      elements[lane] = T(value).bits();
    } else {
      elements[lane] = static_cast<Element>(value);
    }
  }

  Element elements[Width];
};

/// A Vector in whole registers, which nothing reads until a lane is asked for.
template <class T, int Width>
struct alignas(Vector<T, Width>) PackedVector {
  using Element = typename Vector<T, Width>::Element;
  static constexpr int element_bytes = sizeof(T);
  static constexpr int small_word_bytes = element_bytes * Width < 4 ? element_bytes * Width : 4;
  using Word = std::conditional_t<(element_bytes < 4), typename WordOf<small_word_bytes>::type, Element>;
  static constexpr int lanes_in_word = element_bytes < 4 ? small_word_bytes / element_bytes : 1;

  SINTER_DEVICE_FN static PackedVector from(const T* first) { return *reinterpret_cast<const PackedVector*>(first); }

  SINTER_DEVICE_FN Computed<T> operator[](int lane) const {
    Word word = words[lane / lanes_in_word];
    if constexpr (lanes_in_word > 1) word >>= lane % lanes_in_word * element_bytes * 8;
    return Vector<T, Width>::decode(static_cast<Element>(word));
  }

  Word words[Width / lanes_in_word];
};

/// The registers that the scalar loads of a place fill. Nothing reads them until a lane is asked for, and lanes past
/// `count` repeat the first.
template <class T, int Width>
struct LoadedScalars {
  using Word = typename PackedVector<T, Width>::Word;

  SINTER_DEVICE_FN Computed<T> operator[](int lane) const {
    const Word first = words[0];
    const Word own = words[lane];
    const Word before = words[(lane + Width - 1) % Width];
    const Word in_order = lane < count ? own : first;
    return Vector<T, Width>::decode(static_cast<typename Vector<T, Width>::Element>(is_rotated ? before : in_order));
  }

  Word words[Width];
  int count;
  /// The first lane was loaded last.
  bool is_rotated;
};

template <class T, int Width, class Reader>
SINTER_DEVICE_FN Lanes<T, Width> lanes_of(const Reader& reader) {
  Lanes<T, Width> lanes;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) lanes.values[lane] = reader[lane];
  return lanes;
}

template <class T, int Width>
SINTER_DEVICE_FN Lanes<Computed<T>, Width> load_vector(const T* first) {
  return lanes_of<Computed<T>, Width>(PackedVector<T, Width>::from(first));
}

/// Whether one access of a slot moves all elements of a place.
template <int Width>
SINTER_DEVICE_FN bool is_one_vector(const Slot& slot, Place place) {
  return Width > 1 && slot.is_wide && place.count == Width && place.pitch == 1;
}

/// Where the scalars of a place are: `count` of them, and at least one.
template <class T>
struct Strided {
  const T* first;
  Index step;
  int count;
  /// The first is loaded last.
  bool rotates;
};

template <class T, int Width>
SINTER_DEVICE_FN Strided<T> scalars_of(const Slot& slot, Index offset, Place place) {
  const int count = slot.column_stride == 0 ? 1 : place.count;
  // Threads in a sector that begins before their warp's run load their first lane last. Then every load of the warp
  // but the last takes whole sectors.
  const auto in_sector = static_cast<int>((offset + place.column + slot.phase) & Index{sector_bytes / sizeof(T) - 1});
  const bool rotates = Width > 1 && slot.column_stride == 1 && count == Width && in_sector > place.rank;
  return {reinterpret_cast<const T*>(slot.data) + offset + place.column * slot.column_stride,
          place.pitch * slot.column_stride, count, rotates};
}

template <class T, int Width>
SINTER_DEVICE_FN LoadedScalars<T, Width> load_strided(Strided<T> from) {
  const auto* first = reinterpret_cast<const typename Vector<T, Width>::Element*>(from.first);
  const auto* next = from.rotates ? first + from.step : first;
  LoadedScalars<T, Width> scalars{{}, from.count, from.rotates};
#pragma unroll
  for (int turn = 0; turn < Width; ++turn, next += from.step) {
    if (turn == 0 || turn < from.count) scalars.words[turn] = *(turn == Width - 1 && from.rotates ? first : next);
  }
  return scalars;
}

/// Lanes past the place's count repeat its first element.
template <class T, int Width>
SINTER_DEVICE_FN Lanes<Computed<T>, Width> load(const Slot& slot, Index offset, Place place) {
  if (is_one_vector<Width>(slot, place))
    return load_vector<T, Width>(reinterpret_cast<const T*>(slot.data) + offset + place.column);
  return lanes_of<Computed<T>, Width>(load_strided<T, Width>(scalars_of<T, Width>(slot, offset, place)));
}

/// Lanes past the place's count are left out.
template <class T, int Width>
SINTER_DEVICE_FN void store_vector(const Slot& slot, Index offset, Place place, const Vector<T, Width>& vector) {
  auto* first =
      reinterpret_cast<typename Vector<T, Width>::Element*>(slot.data) + offset + place.column * slot.column_stride;
  if (is_one_vector<Width>(slot, place)) {
    *reinterpret_cast<Vector<T, Width>*>(first) = vector;
    return;
  }
  const Index step = place.pitch * slot.column_stride;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane, first += step) {
    if (lane < place.count) *first = vector.elements[lane];
  }
}

/// A leaf whose elements lie in memory, one for each element of the stage.
template <class Leaf>
concept IsInput = std::is_base_of_v<Input<typename Leaf::stored>, Leaf>;

}  // namespace sinter::detail::cuda
