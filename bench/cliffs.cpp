// Work on Host that an awkward shape, layout or type could make far slower than its ordinary twin, on one thread. Each
// is timed in turns with that twin, and with a plain loop that is compiled as this file is.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <vector>

#include "sinter/nn.hpp"
#include "sinter/npy.hpp"

using namespace sinter;

namespace {

using Work = std::function<void()>;

void compare(const char* name, const char* twin_name, const Work& work, const Work& twin, const Work& loop) {
  double least[] = {INFINITY, INFINITY, INFINITY};
  for (int round = 0; round < 15; ++round) {
    for (int i = 0; const Work* each : {&work, &twin, &loop}) {
      for (int turn = 0; turn < 3; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        (*each)();
        least[i] = std::min(least[i], std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      }
      ++i;
    }
  }
  std::printf("| %s | %s | %.2f | %.2f |\n", name, twin_name, least[0] / least[1], least[0] / least[2]);
}

template <class Expression>
Work assigning(Expression expression) {
  return [expression, out = eval(expression())] { out.assign(expression()); };
}

/// Calls `element(row, column)` for each element of a matrix that exists already.
template <class T, class Element>
Work filling(Index rows, Index columns, Element element) {
  return [=, out = zeros<T>({rows, columns})] {
    T* const to = out.data();
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column)
        to[row * columns + column] = static_cast<T>(element(row, column));
    }
  };
}

void column_sums(const char* name, Index columns) {
  constexpr Index count = Index{3} * 17 * 512 * 8;
  const Tensor a = randn<float>({count / columns, columns});
  const Tensor wide = reshape(a, {count / 512, 512});
  compare(name, "512 columns", assigning([=] { return sum<0>(a); }), assigning([=] { return sum<0>(wide); }),
          [=, out = zeros<float>({columns})] {
            const float* from = a.data();
            float* const sums = out.data();
            for (Index row = 0; row < count / columns; ++row, from += columns) {
              for (Index column = 0; column < columns; ++column) sums[column] += from[column];
            }
          });
}

void layouts() {
  constexpr Index side = 1000;
  const Tensor a = randn<float>({side, side});
  const Tensor order = randperm(side);
  compare("`take<1>`", "`take<0>`", assigning([=] { return take<1>(a, order); }),
          assigning([=] { return take<0>(a, order); }),
          filling<float>(side, side, [from = a.data(), picks = order.data()](Index i, Index j) {
            return from[i * side + picks[j]];
          }));

  const Tensor u = randint<std::uint8_t>(0, 256, {side, side});
  const Tensor v = randint<std::uint8_t>(0, 256, {side, side});
  compare("`u + v.t()` in `uint8_t`", "`u + v`", assigning([=] { return u + v.t(); }), assigning([=] { return u + v; }),
          filling<std::uint8_t>(side, side, [x = u.data(), y = v.data()](Index i, Index j) {
            return x[i * side + j] + y[j * side + i];
          }));

  const std::string path = std::filesystem::temp_directory_path() / "sinter-cliffs.npy";
  const Tensor packed = zeros_like(a);
  compare(
      "Saving `a.t()`", "Saving `a`", [&] { save_npy(path, a.t()); }, [&] { save_npy(path, a); },
      [&, from = a.data(), to = packed.data()] {
        for (Index i = 0; i < side * side; ++i) to[i] = from[i % side * side + i / side];
        save_npy(path, packed);
      });
  std::filesystem::remove(path);
}

template <class T>
void integer_product(const char* name) {
  constexpr Index side = 256;
  const Tensor x = randint<T>(0, 9, {side, side});
  const Tensor floats = cast<float>(x);
  compare(name, "`float`", assigning([=] { return matmul(x, x); }), assigning([=] { return matmul(floats, floats); }),
          filling<T>(side, side, [from = x.data()](Index i, Index j) {
            Index sum = 0;
            for (Index k = 0; k < side; ++k) sum += from[i * side + k] * from[k * side + j];
            return sum;
          }));
}

void small_products() {
  constexpr Index count = 4096;
  const Tensor x = randn<float>({count, 3, 3});
  const Tensor y = randn<float>({count, 3, 3});
  const Tensor tall = reshape(x, {count * 3, 3});
  const Tensor one = select<0>(y, 0);
  compare("4096 products of 3 x 3", "One shared right matrix", assigning([=] { return matmul(x, y); }),
          assigning([=] { return matmul(tall, one); }), [a = x.data(), b = y.data(), out = zeros_like(x)] {
            float* const to = out.data();
            for (Index at = 0; at < 9 * count; at += 9) {
              for (Index i = 0; i < 9; i += 3) {
                for (Index j = 0; j < 3; ++j)
                  to[at + i + j] =
                      a[at + i] * b[at + j] + a[at + i + 1] * b[at + 3 + j] + a[at + i + 2] * b[at + 6 + j];
              }
            }
          });

  constexpr Index width = 1024;
  const Tensor rows = randn<bfloat16>({2, width});
  const Tensor w = randn<bfloat16>({width, width});
  compare("Two rows in `bfloat16`", "One row", assigning([=] { return linear(rows, w); }),
          assigning([=] { return linear(slice<0>(rows, 0, 1), w); }),
          filling<bfloat16>(2, width, [a = rows.data(), b = w.data()](Index i, Index j) {
            float sum = 0;
            for (Index k = 0; k < width; ++k)
              sum += static_cast<float>(a[i * width + k]) * static_cast<float>(b[j * width + k]);
            return sum;
          }));
}

void embeddings() {
  constexpr Index batch = 256, width = 64, large = 200'000;
  const Tensor weights = randn<float>({batch, width});
  const auto passes = [&](Index rows) -> Work {
    const nn::Embedding table(rows, width, Host{});
    return [=, tokens = randint<Index>(0, rows, {batch})] {
      table.zero_grad();
      Variable(sum(table(track(tokens)) * weights)).backward();
    };
  };
  compare("An embedding's passes, 200,000 rows", "2,000 rows", passes(large), passes(large / 100),
          [&, gradient = std::vector<float>(large * width), tokens = randint<Index>(0, large, {batch})]() mutable {
            std::ranges::fill(gradient, 0);
            for (Index i = 0; i < batch * width; ++i)
              gradient[tokens(i / width) * width + i % width] += weights.data()[i];
          });
}

}  // namespace

int main() {
  set_num_threads(1);
  std::puts("| Work | Its twin | Time over the twin's | Time over a plain loop's |\n| --- | --- | --: | --: |");
  column_sums("`sum<0>` of 3 columns", 3);
  column_sums("`sum<0>` of 17 columns", 17);
  layouts();
  integer_product<std::int8_t>("A product in `int8_t`");
  integer_product<std::int32_t>("A product in `int32_t`");
  integer_product<std::int64_t>("A product in `int64_t`");
  small_products();
  embeddings();
}
