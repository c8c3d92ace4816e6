#pragma once

// A cuBLASLt product made ready to run: its descriptors and its algorithm.

#include "sinter/cuda/gemm/library.hpp"

namespace sinter::detail::cuda {

/// Everything that cuBLASLt's choice of algorithm depends on, except the device: each device has its own cache.
struct PlanKey {
  struct Matrix {
    ColumnMajor layout;
    Index batch_step;
    std::uint32_t alignment;
    friend bool operator==(const Matrix&, const Matrix&) = default;
  };

  GemmTypes types;
  /// cuBLAS's A, B, C and D, which are our b, a, c and d.
  Matrix matrices[4];
  std::int32_t batch_count;
  blas::Epilogue epilogue;
  /// The alignment is 0 where there is no bias.
  std::uint32_t bias_alignment;
  /// Whether the algorithm must work with a C that is not D.
  bool separate_addend;
  std::uint64_t workspace_bytes;

  friend bool operator==(const PlanKey&, const PlanKey&) = default;

  std::uint64_t hash() const {
    std::uint64_t state = 0;
    const auto mix = [&](std::uint64_t word) { state = (state ^ word ^ (state >> 32)) * 0x9e3779b97f4a7c15; };
    mix(types.element + 64 * static_cast<unsigned>(types.compute) + (std::uint64_t{bias_alignment} << 32));
    mix(2 * static_cast<unsigned>(epilogue) + separate_addend + (static_cast<std::uint64_t>(batch_count) << 32));
    for (const Matrix& x : matrices) {
      mix(x.layout.rows + (x.layout.columns << 32));
      mix(x.layout.leading + (Index{x.alignment + x.layout.transposed} << 32));
      mix(x.batch_step);
    }
    return state;
  }
};

/// Owns a descriptor, so that a plan which fails half built leaks nothing.
template <class Kind>
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (handle_ != nullptr) blas::destroy(handle_);
  }

  template <class... Arguments>
  void create(Launch& launch, Arguments... arguments) {
    Kind* created = nullptr;
    check_blas(launch, "creating a cuBLASLt descriptor", blas::create(&created, arguments...));
    handle_ = created;
  }

  /// The type of `value` must have exactly the attribute's width.
  template <class Attribute, class Value>
  void set(Launch& launch, Attribute attribute, Value value) {
    check_blas(launch, "setting a cuBLASLt attribute", blas::set(handle_, attribute, &value, sizeof value));
  }

  Kind* get() const { return handle_; }

 private:
  Kind* handle_ = nullptr;
};

class Plan {
 public:
  /// Asks the heuristic, which reads the address of `bias` but not its elements.
  Plan(Launch& launch, blas::Handle* handle, const PlanKey& key, const void* bias) : key_(key) {
    describe_operation(launch);
    set_bias(launch, bias);
    for (int i = 0; i < 4; ++i)
      describe_matrix(launch, key.matrices[i], i < 2 ? key.types.element : key.types.result, layouts_[i]);
    choose_algorithm(launch, handle);
  }

  const PlanKey& key() const { return key_; }
  bool usable() const { return usable_; }

  /// Runs the product. Returns false, with nothing done, where cuBLASLt refuses the algorithm that it chose; the plan
  /// is then never tried again.
  bool run(Launch& launch, blas::Handle* handle, const GemmCall& call) {
    const bool adds = key_.separate_addend || !has_separate_addend(call);
    const ScaleFactor alpha(call.alpha, key_.types);
    const ScaleFactor beta(adds ? call.beta : 0, key_.types);
    const auto workspace = launch.workspace();
    set_bias(launch, call.bias);
    const blas::Status status = blas::matmul(
        handle, operation_.get(), alpha.address(), call.b.data, layouts_[0].get(), call.a.data, layouts_[1].get(),
        beta.address(), key_.separate_addend ? call.c.data : call.d.data, layouts_[key_.separate_addend ? 2 : 3].get(),
        call.d.data, layouts_[3].get(), &algorithm_, workspace.data, workspace.bytes, launch.stream());
    if (status == blas::Status::not_supported) return usable_ = false;
    check_blas(launch, "cublasLtMatmul", status);
    return true;
  }

 private:
  void set_bias(Launch& launch, const void* bias) {
    if (key_.bias_alignment != 0) operation_.set(launch, blas::MatmulAttribute::bias_pointer, bias);
  }

  void describe_operation(Launch& launch) {
    using Attribute = blas::MatmulAttribute;
    operation_.create(launch, key_.types.compute, key_.types.scale());
    operation_.set(launch, Attribute::operation_on_a, operation_on(key_.matrices[0].layout));
    operation_.set(launch, Attribute::operation_on_b, operation_on(key_.matrices[1].layout));
    operation_.set(launch, Attribute::epilogue, key_.epilogue);
  }

  void describe_matrix(Launch& launch, const PlanKey::Matrix& x, cudaDataType type,
                       Descriptor<blas::Layout>& layout) const {
    layout.create(launch, type, x.layout.rows, x.layout.columns, x.layout.leading);
    if (key_.batch_count == 1) return;
    layout.set(launch, blas::LayoutAttribute::batch_count, key_.batch_count);
    layout.set(launch, blas::LayoutAttribute::batch_step, x.batch_step);
  }

  void choose_algorithm(Launch& launch, blas::Handle* handle) {
    using Attribute = blas::PreferenceAttribute;
    Descriptor<blas::Preference> preference;
    preference.create(launch);
    preference.set(launch, Attribute::workspace_bytes, key_.workspace_bytes);
    preference.set(launch, Attribute::alignment_of_a, key_.matrices[0].alignment);
    preference.set(launch, Attribute::alignment_of_b, key_.matrices[1].alignment);
    preference.set(launch, Attribute::alignment_of_c, key_.matrices[2].alignment);
    preference.set(launch, Attribute::alignment_of_d, key_.matrices[3].alignment);
    // The other reduction schemes would add the partial sums of a split k in 16 bits.
    if (key_.types.has_16_bit_elements()) {
      preference.set(launch, Attribute::reduction_schemes, blas::ReductionScheme::compute_type);
    }

    blas::HeuristicResult best{};
    int found = 0;
    const blas::Status status =
        blas::heuristic(handle, operation_.get(), layouts_[0].get(), layouts_[1].get(), layouts_[2].get(),
                        layouts_[3].get(), preference.get(), 1, &best, &found);
    if (status == blas::Status::not_supported || status == blas::Status::invalid_value) return;
    check_blas(launch, "cublasLtMatmulAlgoGetHeuristic", status);
    usable_ = found > 0 && best.state == blas::Status::success;
    algorithm_ = best.algorithm;
  }

  PlanKey key_;
  Descriptor<blas::Matmul> operation_;
  Descriptor<blas::Layout> layouts_[4];
  blas::Algorithm algorithm_{};
  bool usable_ = false;
};

/// A set-associative cache of the most recently used plans, including those that cuBLASLt refused. A key's hash picks a
/// set, which is kept in order of last use.
class PlanCache {
 public:
  static constexpr int set_bits = 6;
  static constexpr int ways = 8;
  static constexpr int capacity = ways << set_bits;

  PlanCache() = default;
  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;
  ~PlanCache() {
    for (Plan* plan : plans_) delete plan;
  }

  Plan* find(const PlanKey& key) {
    Plan** set = set_of(key);
    for (int way = 0; way < ways && set[way] != nullptr; ++way) {
      if (set[way]->key() == key) return put_first(set, way, set[way]);
    }
    return nullptr;
  }

  Plan* add(Launch& launch, blas::Handle* handle, const PlanKey& key, const void* bias) {
    auto* plan = new Plan(launch, handle, key, bias);
    Plan** set = set_of(key);
    delete set[ways - 1];
    return put_first(set, ways - 1, plan);
  }

 private:
  Plan** set_of(const PlanKey& key) { return plans_ + ways * (key.hash() >> (64 - set_bits)); }

  static Plan* put_first(Plan** set, int vacated, Plan* plan) {
    for (int way = vacated; way > 0; --way) set[way] = set[way - 1];
    return set[0] = plan;
  }

  Plan* plans_[capacity] = {};
};

}  // namespace sinter::detail::cuda
