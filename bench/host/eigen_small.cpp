// The cases that Eigen runs with all sizes fixed at compile time, and those in double.

#include "with_eigen.hpp"

namespace bench {
namespace {

/// The weights are in Eigen's own order, by columns, which is its faster one here.
template <int Inputs, int Hidden, int Outputs>
Run policy(const Case& task) {
  if (task.sizes != std::vector<Index>{1, Inputs, Hidden, Outputs}) return {};
  struct Network {
    Eigen::Matrix<float, Hidden, Inputs> w1 = matrix(2, Hidden, Inputs, 0.3F);
    Eigen::Matrix<float, Hidden, Hidden> w2 = matrix(4, Hidden, Hidden, 0.3F);
    Eigen::Matrix<float, Outputs, Hidden> w3 = matrix(6, Outputs, Hidden, 0.3F);
    Eigen::Matrix<float, Hidden, 1> b1 = matrix(3, Hidden, 1), b2 = matrix(5, Hidden, 1);
    Eigen::Matrix<float, Outputs, 1> b3 = matrix(7, Outputs, 1), out;
    Eigen::Matrix<float, Inputs, 1> x = matrix(1, Inputs, 1);
  };
  return running(std::make_shared<Network>(), [](Network& n) {
    Eigen::Matrix<float, Hidden, 1> first = n.b1;
    Eigen::Matrix<float, Hidden, 1> second = n.b2;
    first.noalias() += n.w1 * n.x;
    first = first.array().tanh();
    second.noalias() += n.w2 * first;
    second = second.array().tanh();
    n.out = n.b3;
    n.out.noalias() += n.w3 * second;
  });
}

template <int Side>
Run tiny_products(const Case& task, int threads) {
  const Index count = task.sizes[0];
  if (task.sizes != std::vector<Index>{count, Side, Side, Side}) return {};
  struct Batch {
    Matrix x, w, out;
  };
  const auto batch = std::make_shared<Batch>(
      Batch{matrix(1, count * Side, Side), matrix(2, count * Side, Side, 0.1F), Matrix(count * Side, Side)});
  return running(batch, [=](Batch& b) {
    in_parts(threads, count, Index{Side} * Side, [&](Index first, Index share, int /*part*/) {
      using Tiny = Eigen::Map<Eigen::Matrix<float, Side, Side, Eigen::RowMajor>>;
      for (Index at = first * Side * Side; at < (first + share) * Side * Side; at += Index{Side} * Side)
        Tiny(b.out.data() + at).noalias() = Tiny(b.x.data() + at).lazyProduct(Tiny(b.w.data() + at));
    });
  });
}

struct Doubles {
  using Elements = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Elements a, b, c, out;
};

}  // namespace

Run eigen_small_case(const Case& task, int threads) {
  const bool is_policy = task.name == "policy";
  if (!is_policy && task.name != "batched matmul") return {};
  const auto policies = [&] {
    return std::vector{policy<8, 64, 4>(task), policy<17, 64, 6>(task), policy<24, 128, 4>(task)};
  };
  for (const Run& run :
       is_policy ? policies() : std::vector{tiny_products<3>(task, threads), tiny_products<4>(task, threads)}) {
    if (run.seconds_for) return run;
  }
  return {};
}

/// PyTorch stands for the products, on MKL and on OpenBLAS.
Run eigen_double_case(const Case& task, int threads) {
  if (task.sizes.size() != 2) return {};
  const Index rows = task.sizes[0];
  const Index columns = task.sizes[1];
  const std::string name = task.formula();
  const auto doubles = [&](int seed) { return Doubles::Elements(matrix(seed, rows, columns).cast<double>()); };
  const auto by_rows = [&](Index results, auto work) {
    return running(std::make_shared<Doubles>(Doubles{doubles(1), doubles(2), doubles(3), {rows, results}}),
                   [=](Doubles& x) {
                     in_parts(threads, rows, columns, [&](Index first, Index count, int /*part*/) {
                       for (Index i = first; i < first + count; ++i) work(x, i);
                     });
                   });
  };
  if (name == "sum<1>(a)") return by_rows(1, [](Doubles& x, Index i) { x.out(i) = x.a.row(i).sum(); });
  if (name == "softmax") return by_rows(columns, [](Doubles& x, Index i) { softmax_row(x.a.row(i), x.out.row(i)); });
  return by_rows(columns, [](Doubles& x, Index i) {
    x.out.row(i).array() = (x.a.row(i).array() * x.b.row(i).array() + x.c.row(i).array()).logistic();
  });
}

}  // namespace bench
