#pragma once

#include <cstdint>

// Row kernels as they are written by hand: a warp for each row of up to 1,024 packed floats, held in registers.
// The number of columns is a multiple of 4. Sinter's row stage is measured against these.

namespace bench {

constexpr int vectors = 8;

struct HeldRow {
  float4 values[vectors];
  size_t start;
  int lane;
  int count;

  __device__ HeldRow(const float* x, int columns)
      : start(size_t{blockIdx.x * blockDim.y + threadIdx.y} * columns),
        lane(static_cast<int>(threadIdx.x)),
        count(columns / 4) {
    each([&](float4& value, int i) { value = reinterpret_cast<const float4*>(x + start)[i]; });
  }

  template <class Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (int k = 0; k < vectors; ++k) {
      if (lane + 32 * k < count) visit(values[k], lane + 32 * k);
    }
  }
};

template <class Merge>
__device__ float over_warp(float value, Merge merge) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value = merge(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

__device__ inline float warp_sum(float value) {
  return over_warp(value, [](float a, float b) { return a + b; });
}

/// A product that no later addition is contracted with, as in Sinter's expressions.
__device__ inline float rounded_product(float a, float b) { return __fmul_rn(a, b); }

/// RoundsSquares: as where a user writes `mean(square(x))`.
template <bool RoundsSquares>
__device__ float squared_length(float4 v) {
  const auto square = [](float x) { return RoundsSquares ? rounded_product(x, x) : x * x; };
  return square(v.x) + square(v.y) + square(v.z) + square(v.w);
}

static __global__ void softmax_by_hand(const float* x, float* y, int rows, int columns) {
  if (static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y) >= rows) return;
  HeldRow row(x, columns);
  float largest = -INFINITY;
  row.each([&](float4& v, int) { largest = fmaxf(fmaxf(fmaxf(fmaxf(largest, v.x), v.y), v.z), v.w); });
  largest = over_warp(largest, [](float a, float b) { return fmaxf(a, b); });
  float total = 0;
  row.each([&](float4& v, int) {
    v = {expf(v.x - largest), expf(v.y - largest), expf(v.z - largest), expf(v.w - largest)};
    total += v.x + v.y + v.z + v.w;
  });
  const float scale = 1 / warp_sum(total);
  row.each([&](float4& v, int i) {
    reinterpret_cast<float4*>(y + row.start)[i] = {v.x * scale, v.y * scale, v.z * scale, v.w * scale};
  });
}

template <bool RoundsSquares>
__global__ void layer_norm_by_hand(const float* x, const float4* weight, const float4* bias, float* y, int rows,
                                   int columns, float eps) {
  if (static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y) >= rows) return;
  HeldRow row(x, columns);
  float total = 0;
  row.each([&](float4& v, int) { total += v.x + v.y + v.z + v.w; });
  const float mean = warp_sum(total) / static_cast<float>(columns);
  float squares = 0;
  row.each([&](float4& v, int) {
    v = {v.x - mean, v.y - mean, v.z - mean, v.w - mean};
    squares += squared_length<RoundsSquares>(v);
  });
  const float scale = rsqrtf(warp_sum(squares) / static_cast<float>(columns) + eps);
  row.each([&](float4& v, int i) {
    const float4 w = weight[i];
    const float4 b = bias[i];
    reinterpret_cast<float4*>(y + row.start)[i] = {
        rounded_product(v.x * scale, w.x) + b.x, rounded_product(v.y * scale, w.y) + b.y,
        rounded_product(v.z * scale, w.z) + b.z, rounded_product(v.w * scale, w.w) + b.w};
  });
}

template <bool RoundsSquares>
__global__ void rms_norm_by_hand(const float* x, const float4* weight, float* y, int rows, int columns, float eps) {
  if (static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y) >= rows) return;
  HeldRow row(x, columns);
  float squares = 0;
  row.each([&](float4& v, int) { squares += squared_length<RoundsSquares>(v); });
  const float scale = rsqrtf(warp_sum(squares) / static_cast<float>(columns) + eps);
  row.each([&](float4& v, int i) {
    const float4 w = weight[i];
    reinterpret_cast<float4*>(y + row.start)[i] = {v.x * scale * w.x, v.y * scale * w.y, v.z * scale * w.z,
                                                   v.w * scale * w.w};
  });
}

/// Modelled times are given as multiples of this kernel's.
static __global__ void copy_by_hand(const float4* from, float4* to, std::int64_t vectors) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < vectors) to[i] = from[i];
}

}  // namespace bench
