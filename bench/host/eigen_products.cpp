// The cases with products, by Eigen or by OpenBLAS. Eigen does the rest of the work for both.

#include <dlfcn.h>

#include <cstdlib>
#include <unsupported/Eigen/SpecialFunctions>

#include "contenders.hpp"
#include "with_eigen.hpp"

namespace bench {
namespace {

struct EigenProducts {
  static void set_threads(int threads) { Eigen::setNbThreads(threads); }

  /// out = alpha * a * b, or += if it adds.
  template <class Out, class A, class B>
  static void multiply(Out&& out, const A& a, const B& b, float alpha = 1, bool adds = false) {
    if (adds) {
      out.noalias() += alpha * a * b;
    } else if (alpha == 1) {
      out.noalias() = a * b;
    } else {
      out.noalias() = alpha * a * b;
    }
  }
};

/// Loaded at run time, because it reads its settings as it loads.
struct OpenBlasProducts {
  static std::string load([[maybe_unused]] const char* path) {
    if (const char* core = openblas_core()) setenv("OPENBLAS_CORETYPE", core, 1);
    setenv("OPENBLAS_THREAD_TIMEOUT", "22", 1);  // Its idle threads would spin into the next contender's turn.
    void* library = dlopen(path, RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(std::string("could not load OpenBLAS: ") + dlerror());
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
      if (function == nullptr) throw std::runtime_error(std::string(path) + " lacks " + name);
    };
    const char* (*configuration)() = nullptr;
    find(set_threads, "openblas_set_num_threads");
    find(gemm, "cblas_sgemm");
    find(gemv, "cblas_sgemv");
    find(configuration, "openblas_get_config");
    return configuration();
  }

  template <class Out, class A, class B>
  static void multiply(Out&& out, const A& a, const B& b, float alpha = 1, bool adds = false) {
    const auto rows = static_cast<int>(a.rows());
    const auto depth = static_cast<int>(a.cols());
    const auto columns = static_cast<int>(b.cols());
    const float beta = adds ? 1 : 0;
    if (rows == 1 && !B::IsRowMajor) {
      return gemv(row_major, plain, columns, depth, alpha, b.data(), depth, a.data(), 1, beta, out.data(), 1);
    }
    gemm(row_major, A::IsRowMajor ? plain : transposed, B::IsRowMajor ? plain : transposed, rows, columns, depth, alpha,
         a.data(), static_cast<int>(a.outerStride()), b.data(), static_cast<int>(b.outerStride()), beta, out.data(),
         columns);
  }

  static constexpr int row_major = 101, plain = 111, transposed = 112;
  static inline void (*set_threads)(int);
  static inline void (*gemm)(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*,
                             int);
  static inline void (*gemv)(int, int, int, int, float, const float*, int, const float*, int, float, float*, int);
};

struct Factors {
  Matrix x, w, b, out;
  std::vector<Matrix> scores = {};
};

template <class Products>
Run layer(const Case& task, int threads) {
  const std::vector<Index>& s = task.sizes;
  const auto operands = std::make_shared<Factors>(
      Factors{matrix(1, s[0], s[1]), matrix(2, s[2], s[1], 0.1F), matrix(3, 1, s[2]), Matrix(s[0], s[2])});
  return running(operands, [threads, is_gelu = task.name.starts_with("gelu")](Factors& o) {
    Products::multiply(o.out, o.x, o.w.transpose());
    // OpenMP's threads would compete with those of OpenBLAS.
    const int own_threads = std::is_same_v<Products, EigenProducts> ? threads : 1;
    in_parts(own_threads, o.out.rows(), o.out.cols(), [&](Index first, Index count, int /*part*/) {
      for (Index i = first; i < first + count; ++i) {
        const auto sum = o.out.row(i).array() + o.b.row(0).array();
        if (is_gelu) {
          o.out.row(i).array() = 0.5F * sum * (1 + (sum * 0.70710678F).erf());
        } else {
          o.out.row(i).array() = sum.max(0.0F);
        }
      }
    });
  });
}

/// Each thread takes whole matrices.
template <class Products>
Run batched(const std::vector<Index>& s, int threads) {
  const auto operands = std::make_shared<Factors>(
      Factors{matrix(1, s[0] * s[1], s[2]), matrix(2, s[0] * s[2], s[3], 0.1F), {}, Matrix(s[0] * s[1], s[3])});
  return running(operands, [=](Factors& o) {
    in_parts(threads, s[0], s[1] * s[3], [&](Index first, Index count, int /*part*/) {
      for (Index i = first; i < first + count; ++i) {
        Products::multiply(o.out.middleRows(i * s[1], s[1]), o.x.middleRows(i * s[1], s[1]),
                           o.w.middleRows(i * s[2], s[2]));
      }
    });
  });
}

/// Each thread takes whole heads, and as many queries at a time as keep their scores in cache.
template <class Products>
Run attention(const std::vector<Index>& s, int threads) {
  const Index heads = s[0] * s[1];
  const Index length = s[2];
  const Index width = s[3];
  const Index blocks = (length + 127) / 128;
  const Index queries = (length + blocks - 1) / blocks;
  const auto operands = std::make_shared<Factors>(
      Factors{matrix(1, heads * length, width), matrix(2, heads * length, width), matrix(3, heads * length, width),
              Matrix(heads * length, width), std::vector<Matrix>(threads, Matrix(queries, length))});
  return running(operands, [=](Factors& o) {
    in_parts(threads, heads, length * length * width, [&](Index first, Index count, int part) {
      Matrix& scores = o.scores[part];
      for (Index block = first * blocks; block < (first + count) * blocks; ++block) {
        const Index head = block / blocks * length;
        const Index row = head + std::min(block % blocks * queries, length - queries);  // The last may overlap.
        Products::multiply(scores, o.x.middleRows(row, queries), o.w.middleRows(head, length).transpose(),
                           1 / std::sqrt(static_cast<float>(width)));
        for (Index i = 0; i < queries; ++i) softmax_row(scores.row(i), scores.row(i));
        Products::multiply(o.out.middleRows(row, queries), scores, o.b.middleRows(head, length));
      }
    });
  });
}

template <class Products>
Run two_layer_step(const std::vector<Index>& s) {
  struct Network {
    Matrix x, y, w1, w2, h, d, dh;
    float loss = 0;
  };
  const auto n = std::make_shared<Network>(Network{matrix(1, s[0], s[1]),
                                                   matrix(2, s[0], s[3]),
                                                   matrix(3, s[1], s[2], 0.1F),
                                                   matrix(4, s[2], s[3], 0.1F),
                                                   Matrix(s[0], s[2]),
                                                   {},
                                                   Matrix(s[0], s[2])});
  const auto step = [n] {
    Products::multiply(n->h, n->x, n->w1);
    n->h = n->h.cwiseMax(0.0F);
    n->d = -n->y;
    Products::multiply(n->d, n->h, n->w2, 1, true);
    n->loss = n->d.squaredNorm();
    Products::multiply(n->dh, n->d, n->w2.transpose(), 2);
    n->dh.array() *= (n->h.array() > 0).template cast<float>();
    Products::multiply(n->w2, n->h.transpose(), n->d, -2e-6F, true);
    Products::multiply(n->w1, n->x.transpose(), n->dh, -1e-6F, true);
  };
  return {timing(step), [=] {
            for (int turn = 0; turn < 20; ++turn) step();
            return std::vector<float>{n->loss};
          }};
}

template <class Products>
Run product_case(const Case& task, int threads) {
  const std::string& name = task.name;
  const std::vector<Index>& s = task.sizes;
  if (task.precision() != "float") return {};
  const auto on = [](int count, const Run& run) { return after([count] { Products::set_threads(count); }, run); };
  if (name == "matmul(x, w)") {
    const auto operands =
        std::make_shared<Factors>(Factors{matrix(1, s[0], s[1]), matrix(2, s[1], s[2], 0.1F), {}, Matrix(s[0], s[2])});
    return on(threads, running(operands, [](Factors& o) { Products::multiply(o.out, o.x, o.w); }));
  }
  if (name.ends_with("(linear(x, w, b))")) return on(threads, layer<Products>(task, threads));
  if (name == "two-layer step") return on(threads, two_layer_step<Products>(s));
  if (name == "batched matmul") return on(1, batched<Products>(s, threads));
  if (name == "attention") return on(1, attention<Products>(s, threads));
  return {};
}

}  // namespace

void add_eigen(std::vector<Contender>& contenders) {
  const auto any_case = [](const Case& task, int threads) {
    if (task.precision() != "float") return task.precision() == "double" ? eigen_double_case(task, threads) : Run{};
    const Run run = eigen_matrix_case(task, threads);
    return run.seconds_for ? run : product_case<EigenProducts>(task, threads);
  };
  contenders.push_back({Column::eigen, "eigen", any_case,
                        "Eigen " + std::to_string(EIGEN_WORLD_VERSION) + "." + std::to_string(EIGEN_MAJOR_VERSION) +
                            " with " + Eigen::SimdInstructionSetsInUse()});
  contenders.push_back({Column::eigen, "eigen_fixed", eigen_fixed_size_case});
#ifdef SINTER_BENCH_OPENBLAS
  contenders.push_back(
      {Column::openblas, "openblas", product_case<OpenBlasProducts>, OpenBlasProducts::load(SINTER_BENCH_OPENBLAS)});
#endif
}

}  // namespace bench
