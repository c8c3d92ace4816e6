#pragma once

// Matrix products with too few rows for tiles, which run as matrix-vector products.

#include <cstring>

#include "sinter/host/gemm/kernels.hpp"
#include "sinter/host/gemm/part.hpp"
#include "sinter/host/gemm/plan.hpp"
#include "sinter/host/memory.hpp"

namespace sinter::detail::host::dense {
inline namespace SINTER_HOST_LOOPS {

/// Returns the first `count` elements of a row, contiguous and in the type of the sums. They are copied to `row_buffer`
/// unless they are so already.
template <class R>
const R* contiguous_row(const StoredMatrix<R>& row, Index count, R* row_buffer) {
  if (row.reader->converts) {
    row.pack(1, count, tuning::few_rows_buffer_elements, row_buffer);
    return row_buffer;
  }
  const Matrix<R> source = row.template as<R>();
  if (source.column_stride == 1) return source.data;
  for (Index i = 0; i < count; ++i) row_buffer[i] = source.data[i * source.column_stride];
  return row_buffer;
}

/// Multiplies a matrix by one vector, or by a few. The matrix's elements are used so seldom that packing them would not
/// pay.
template <class T, class D>
void multiply_few_rows(const Kernels<T>& kernels, const Plan& plan, const Part<T, D>& part) {
  using R = Computed<T>;
  constexpr Index buffer_elements = tuning::few_rows_buffer_elements;
  alignas(cache_line_bytes) R sums[buffer_elements];
  alignas(cache_line_bytes) R row_buffer[buffer_elements];
  alignas(cache_line_bytes) R pass_sums[buffer_elements];
  const bool by_columns = part.right.is_by_columns(part.depth);
  const auto add_product = by_columns ? part.right.reader->dot_columns : part.right.reader->add_rows;
  // A contiguous column of the result can be written as if it were a row, in whole vectors.
  const bool is_packed_column = plan.swapped && part.out.d_stride == 1 && part.out.bias == nullptr &&
                                (part.out.c == nullptr || part.out.c_stride == 1);
  const Index rows = part.block.rows;
  const bool reads_row_in_place = !part.left.reader->converts && part.left.column_stride == 1;
  const Index pass = by_columns && rows == 1 && reads_row_in_place ? tuning::in_place_dot_depth : buffer_elements;
  const Index block_columns = rows == 1 ? buffer_elements : buffer_elements / tuning::max_few_rows;
  // Several rows take the columns in small groups, so that what the first row reads is still in L1 for the others.
  const Index group_columns =
      rows == 1 ? block_columns : dots_together * divide_up(tuning::shared_dot_depth, part.depth);

  for (Index column = 0; column < part.block.columns; column += block_columns) {
    const Block block = part.block.columns_from(column, block_columns);
    const Index stride = pad_to(block.columns, dots_together);
    std::memset(sums, 0, rows * stride * sizeof(R));
    for (Index first = 0; first < block.columns; first += group_columns) {
      for (Index done = 0; done < part.depth; done += pass) {
        const Index depth = smaller(pass, part.depth - done);
        for (Index row = 0; row < rows; ++row) {
          const Index count = smaller(group_columns, block.columns - first);
          R* total = sums + row * stride + first;
          // Scaled rows are added one after another, so each pass starts afresh, or long sums would lose accuracy.
          const bool sums_apart = !by_columns && done > 0;
          if (sums_apart) std::memset(pass_sums, 0, count * sizeof(R));
          add_product(contiguous_row(part.left.from(block.row + row, done), depth, row_buffer),
                      part.right.from(done, block.column + first), depth, count, sums_apart ? pass_sums : total);
          for (Index i = 0; sums_apart && i < count; ++i) total[i] += pass_sums[i];
        }
      }
    }
    const Block finished = plan.swapped ? block.transposed() : block;
    kernels.template writer_of<D>()(sums, plan.swapped ? 1 : stride, part.out, is_packed_column ? block : finished);
    part.report(finished);
  }
}

/// Multiplies a few rows by a matrix, which it reads once.
template <class T, class D>
void multiply_several_rows(const Kernels<T>& kernels, const Plan& plan, const Part<T, D>& part) {
  using R = Computed<T>;
  constexpr Index line_elements = cache_line_bytes / sizeof(R);
  const Index rows = part.block.rows;
  const Reader<R>& reader = *part.right.reader;
  const auto& products = pad_to(rows, 2) < pad_to(rows, 4) ? reader.for_pairs : reader.for_fours;
  const bool by_columns = part.right.is_by_columns(part.depth);
  const auto add_product = by_columns ? products.dot_columns : products.add_rows;
  // No sum takes more additions in a row than one in a tile does.
  const Index products_per_addition = by_columns ? kernels.machine.lanes : rows_together;
  const Index pass = smaller(part.depth, tuning::longest_sum * products_per_addition);
  // Rows that are an odd number of cache lines apart spread over all the sets of the cache.
  const Index left_stride = pad_to(pass, 2 * line_elements) + line_elements;
  const Index stride =
      pad_to(smaller(part.block.columns, tuning::several_rows_block_columns), 2 * line_elements) + line_elements;
  const Index sums_size = pad_to(rows, 4) * stride;
  const Scratch scratch((rows * left_stride + 2 * sums_size) * sizeof(R));
  R* const left = static_cast<R*>(scratch.data());
  R* const sums = left + rows * left_stride;
  R* const pass_sums = sums + sums_size;

  for (Index column = 0; column < part.block.columns; column += tuning::several_rows_block_columns) {
    const Block block = part.block.columns_from(column, tuning::several_rows_block_columns);
    for (Index done = 0; done < part.depth; done += pass) {
      const Index depth = smaller(pass, part.depth - done);
      if (column == 0 || pass < part.depth) part.left.from(block.row, done).pack(rows, depth, left_stride, left);
      R* const target = done == 0 ? sums : pass_sums;
      std::memset(target, 0, sums_size * sizeof(R));
      add_product({left, left_stride, 1}, rows, part.right.from(done, block.column), depth, block.columns, target,
                  stride);
      for (Index i = 0; done > 0 && i < rows * stride; ++i) sums[i] += pass_sums[i];
    }
    if (plan.swapped) {
      for (Index row = 0; row < rows; ++row) {
        kernels.template writer_of<D>()(sums + row * stride, 1, part.out, block.rows_from(row, 1).transposed());
      }
    } else {
      kernels.template writer_of<D>()(sums, stride, part.out, block);
    }
    part.report(plan.swapped ? block.transposed() : block);
  }
}

}  // namespace SINTER_HOST_LOOPS
}  // namespace sinter::detail::host::dense
