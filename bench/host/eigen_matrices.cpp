// Maps, reductions and norms in Eigen.

#include "with_eigen.hpp"

namespace bench {
namespace {

struct Operands {
  Matrix a, b, c;
  Row weight, bias, column;
  Matrix out, partials;
};

/// Times `work(x, first, count, part)` over all rows, and then `finish(x)`.
template <class Work, class Finish>
Run by_parts(const std::shared_ptr<Operands>& operands, int threads, Work work, Finish finish) {
  return running(operands, [=](Operands& x) {
    in_parts(threads, x.a.rows(), x.a.cols(), [&](Index first, Index count, int part) { work(x, first, count, part); });
    finish(x);
  });
}

template <class Work>
Run by_blocks(const std::shared_ptr<Operands>& operands, int threads, Work work) {
  const auto on_block = [work](Operands& x, Index first, Index count, int /*part*/) { work(x, first, count); };
  return by_parts(operands, threads, on_block, [](Operands& /*x*/) {});
}

template <class Work>
Run by_rows(const std::shared_ptr<Operands>& operands, int threads, Work work) {
  return by_blocks(operands, threads, [work](Operands& x, Index first, Index count) {
    for (Index i = first; i < first + count; ++i) work(x, i);
  });
}

/// Rows as one array, which Eigen then walks in one loop.
auto flat(Matrix& x, Index first, Index count) {
  return Eigen::Map<Eigen::ArrayXf>(x.data() + first * x.cols(), count * x.cols());
}

Run add_transposed(const std::shared_ptr<Operands>& operands, int threads) {
  return by_blocks(operands, threads, [](Operands& x, Index first, Index count) {
    constexpr Index tile = 16;
    for (Index i = first; i < first + count; i += tile) {
      for (Index j = 0; j < x.a.cols(); j += tile) {
        const Index rows = std::min(tile, first + count - i);
        const Index columns = std::min(tile, x.a.cols() - j);
        x.out.block(i, j, rows, columns) = x.a.block(i, j, rows, columns) + x.b.block(j, i, columns, rows).transpose();
      }
    }
  });
}

/// Whole tiles are transposed in a buffer.
Run add_transposed_in_buffers(const std::shared_ptr<Operands>& operands, int threads) {
  constexpr int tile = 64;
  if (std::min(operands->a.rows() / threads, operands->a.cols()) < tile) return {};
  return by_blocks(operands, threads, [](Operands& x, Index first, Index count) {
    Eigen::Matrix<float, tile, tile, Eigen::RowMajor> buffer;
    for (Index next_row = first; next_row < first + count; next_row += tile) {
      for (Index next_column = 0; next_column < x.a.cols(); next_column += tile) {
        const Index i = std::min(next_row, first + count - tile);
        const Index j = std::min(next_column, x.a.cols() - tile);
        buffer = x.b.block<tile, tile>(j, i);
        buffer.transposeInPlace();
        x.out.block<tile, tile>(i, j) = x.a.block<tile, tile>(i, j) + buffer;
      }
    }
  });
}

/// Short rows, by one who knows their width when compiling.
template <int Width>
Run narrow_case(const std::string& name, const std::shared_ptr<Operands>& operands, int threads) {
  using Line = Eigen::Array<float, 1, Width>;
  const auto rows = [](Matrix& x, Index first, Index count) {
    return Eigen::Map<Eigen::Array<float, Eigen::Dynamic, Width, Eigen::RowMajor>>(x.data() + first * Width, count,
                                                                                   Width);
  };
  if (name == "a * weight + bias") {
    return by_blocks(operands, threads, [rows](Operands& x, Index i, Index n) {
      const Line weight = x.weight;
      const Line bias = x.bias;
      rows(x.out, i, n) = (rows(x.a, i, n).rowwise() * weight).rowwise() + bias;
    });
  }
  if (name == "sum<1>(a)") {
    return by_blocks(operands, threads,
                     [rows](Operands& x, Index i, Index n) { flat(x.out, i, n) = rows(x.a, i, n).rowwise().sum(); });
  }
  if (name == "sum<0>(a)") {
    operands->partials.setZero(threads, Width);
    operands->out.resize(1, Width);
    const auto column_sums = [rows](Operands& x, Index i, Index n, int part) {
      Line sums = Line::Zero();
      for (Index row = 0; row < n; ++row) sums += rows(x.a, i, n).row(row);
      x.partials.row(part) = sums;
    };
    return by_parts(operands, threads, column_sums, [](Operands& x) { x.out = x.partials.colwise().sum(); });
  }
  if (name == "softmax") {
    return by_blocks(operands, threads, [rows](Operands& x, Index i, Index n) {
      auto each = x.column.segment(i, n).transpose().array();
      each = rows(x.a, i, n).rowwise().maxCoeff();
      rows(x.out, i, n) = rows(x.a, i, n).colwise() - each;
      flat(x.out, i, n) = flat(x.out, i, n).exp();
      each = rows(x.out, i, n).rowwise().sum();
      each = each.inverse();
      rows(x.out, i, n).colwise() *= each;
    });
  }
  return by_blocks(operands, threads, [rows](Operands& x, Index i, Index n) {
    const Line weight = x.weight;
    const Line bias = x.bias;
    auto each = x.column.segment(i, n).transpose().array();
    each = rows(x.a, i, n).rowwise().mean();
    rows(x.out, i, n) = rows(x.a, i, n).colwise() - each;
    each = rows(x.out, i, n).square().rowwise().mean();
    each = (each + 1e-5F).rsqrt();
    rows(x.out, i, n) = ((rows(x.out, i, n).colwise() * each).rowwise() * weight).rowwise() + bias;
  });
}

/// In pieces: over millions of terms, Eigen's few running sums drift further than the contenders may differ.
float squared_distance(const float* a, const float* b, Index count) {
  using Values = Eigen::Map<const Eigen::ArrayXf>;
  constexpr Index piece = Index{1} << 20;
  float total = 0;
  for (; count > piece; a += piece, b += piece, count -= piece) {
    total += (Values(a, piece) - Values(b, piece)).square().sum();
  }
  return total + (Values(a, count) - Values(b, count)).square().sum();
}

Run reduction(const std::string& name, const std::shared_ptr<Operands>& operands, int threads) {
  const Index columns = name.starts_with("sum<0>") ? operands->a.cols() : 1;
  operands->partials.setZero(threads, columns);
  operands->out.resize(1, columns);
  const auto add_partials = [](Operands& x) {
    x.out = x.partials.row(0);
    for (Index part = 1; part < x.partials.rows(); ++part) x.out += x.partials.row(part);
  };
  const auto distance = [](Operands& x, Index first, Index count, int part) {
    x.partials(part, 0) = squared_distance(x.a.row(first).data(), x.b.row(first).data(), count * x.a.cols());
  };
  const auto column_sums = [](Operands& x, Index first, Index count, int part) {
    x.partials.row(part) = x.a.row(first);
    for (Index i = first + 1; i < first + count; ++i) x.partials.row(part) += x.a.row(i);
  };
  const auto absolute_distance = [](Operands& x, Index first, Index count, int part) {
    x.partials(part, 0) = (flat(x.a, first, count) - flat(x.b, first, count)).abs().sum();
  };
  const auto column_squares = [](Operands& x, Index first, Index count, int part) {
    x.partials.row(part) = x.a.row(first).cwiseAbs2();
    for (Index i = first + 1; i < first + count; ++i) x.partials.row(part) += x.a.row(i).cwiseAbs2();
  };
  if (name == "sum(abs(a - b))") return by_parts(operands, threads, absolute_distance, add_partials);
  if (name == "sum<0>(square(a))") return by_parts(operands, threads, column_squares, add_partials);
  return name == "sum<0>(a)" ? by_parts(operands, threads, column_sums, add_partials)
                             : by_parts(operands, threads, distance, add_partials);
}

std::shared_ptr<Operands> operands_for(const Case& task) {
  const Index rows = task.sizes[0];
  const Index columns = task.sizes[1];
  return std::make_shared<Operands>(
      Operands{matrix(1, rows, columns),
               task.name == "a + b.t()" ? matrix(2, columns, rows) : matrix(2, rows, columns),
               matrix(3, rows, columns),
               matrix(4, 1, columns),
               matrix(5, 1, columns),
               matrix(6, 1, rows),
               Matrix(rows, task.name.find("<1>") != std::string::npos ? 1 : columns),
               {}});
}

}  // namespace

Run eigen_fixed_size_case(const Case& task, int threads) {
  if (task.precision() != "float") return {};
  if (task.sizes.size() != 2 || task.flops != 0) return eigen_small_case(task, threads);
  if (task.name == "a + b.t()") return add_transposed_in_buffers(operands_for(task), threads);
  if (task.sizes[1] == 3) return narrow_case<3>(task.name, operands_for(task), threads);
  if (task.sizes[1] == 17) return narrow_case<17>(task.name, operands_for(task), threads);
  return task.sizes[1] == 10 ? narrow_case<10>(task.name, operands_for(task), threads) : Run{};
}

Run eigen_matrix_case(const Case& task, int threads) {
  if (task.sizes.size() != 2 || task.flops != 0) return {};
  const std::string& name = task.name;
  const auto all = operands_for(task);

  if (name == "sigmoid(a * b + c)") {
    return by_blocks(all, threads, [](Operands& x, Index i, Index n) {
      flat(x.out, i, n) = (flat(x.a, i, n) * flat(x.b, i, n) + flat(x.c, i, n)).logistic();
    });
  }
  if (name == "a * weight + bias") {
    return by_rows(all, threads,
                   [](Operands& x, Index i) { x.out.row(i) = x.a.row(i).cwiseProduct(x.weight) + x.bias; });
  }
  if (name == "tanh(a * column) + b") {
    return by_rows(all, threads, [](Operands& x, Index i) {
      x.out.row(i).array() = (x.a.row(i).array() * x.column(i)).tanh() + x.b.row(i).array();
    });
  }
  if (name == "a + b.t()") return add_transposed(all, threads);
  if (name.starts_with("sum(") || name.starts_with("sum<0>")) return reduction(name, all, threads);
  if (name == "silu(a) * b") {
    return by_blocks(all, threads, [](Operands& x, Index i, Index n) {
      flat(x.out, i, n) = flat(x.a, i, n) * flat(x.a, i, n).logistic() * flat(x.b, i, n);
    });
  }
  if (name == "sum<1>(a * b)")
    return by_rows(all, threads, [](Operands& x, Index i) { x.out(i) = x.a.row(i).dot(x.b.row(i)); });
  if (name == "log_softmax") {
    return by_rows(all, threads, [](Operands& x, Index i) {
      const auto shifted = x.a.row(i).array() - x.a.row(i).maxCoeff();
      x.out.row(i).array() = shifted - std::log(shifted.exp().sum());
    });
  }
  if (name == "sum<1>(a)") return by_rows(all, threads, [](Operands& x, Index i) { x.out(i) = x.a.row(i).sum(); });
  if (name == "max<1>(a)") return by_rows(all, threads, [](Operands& x, Index i) { x.out(i) = x.a.row(i).maxCoeff(); });
  if (name.starts_with("softmax")) {
    return by_rows(all, threads, [](Operands& x, Index i) { softmax_row(x.a.row(i), x.out.row(i)); });
  }
  if (name.starts_with("layer_norm")) {
    return by_rows(all, threads, [](Operands& x, Index i) {
      const auto centred = x.a.row(i).array() - x.a.row(i).mean();
      const float scale = 1 / std::sqrt(centred.square().mean() + 1e-5F);
      x.out.row(i).array() = centred * scale * x.weight.array() + x.bias.array();
    });
  }
  if (name.starts_with("rms_norm")) {
    return by_rows(all, threads, [](Operands& x, Index i) {
      const float scale = 1 / std::sqrt(x.a.row(i).array().square().mean() + 1e-5F);
      x.out.row(i).array() = x.a.row(i).array() * scale * x.weight.array();
    });
  }
  return {};
}

}  // namespace bench
