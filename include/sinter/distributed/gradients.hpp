#pragma once

// Averaging a model's gradients over the ranks, each weighted by its rows.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "sinter/distributed/buckets.hpp"

namespace sinter::detail::ranks {

/// The parameters of one model, whose gradients are averaged together.
template <class Device>
class GradientSet {
 public:
  explicit GradientSet(Device device) : values_(GroupCall::average_gradients, device) {}

  /// Adds a parameter. One that is added under several names counts once.
  template <class T, int Rank>
  void add(const std::string& name, const Tensor<T, Rank, Device>& value, TrainableRef<T, Device> parameter) {
    if (!seen_.insert(parameter.get()).second) return;
    values_.add(name, value);
    std::unique_ptr<Bucket<Device>>& bucket = buckets_[bucket_for<T>()];
    if (!bucket) bucket = std::make_unique<BucketOf<T, Device>>(values_.device());
    has_gradient_.push_back(parameter->has_gradient());
    static_cast<BucketOf<T, Device>&>(*bucket).add(std::move(parameter), has_gradient_.size() - 1);
  }

  /// Notes that the ranks' weights are the same now.
  void trust_weights(Communicator& communicator) const {
    if (!are_weights_trusted(communicator)) communicator.matched_models.push_back(identity());
  }

  /// Averages the gradients, weighting this rank's by `rows`. The communicator is null for a rank that is alone.
  void average(Communicator* communicator, Index rows) {
    if (rows < 0) fail<ValueError>({"average_gradients: local_rows cannot be negative: ", rows});
    if (communicator == nullptr && rows > 0) return;
    // A rank with no rows sends zeros: its mean loss is NaN, and it may still hold the gradients of an earlier step.
    if (rows == 0) std::fill(has_gradient_.begin(), has_gradient_.end(), 0);
    for_each_bucket([&](Bucket<Device>& bucket) { bucket.pack(has_gradient_, static_cast<double>(rows)); });

    std::vector<char> wanted(has_gradient_.size(), 1);
    const Index all_rows = communicator != nullptr ? negotiate_step(*communicator, rows, wanted) : 0;
    if (all_rows > 0) for_each_bucket([&](Bucket<Device>& bucket) { bucket.sum(*communicator); });
    const double factor = all_rows > 0 ? 1 / static_cast<double>(all_rows) : 0;
    for_each_bucket([&](Bucket<Device>& bucket) { bucket.unpack(wanted, factor); });
  }

 private:
  /// Each element type has its own bucket, and all ranks add the buckets in this order.
  enum BucketIndex { float_bucket, double_bucket, float16_bucket, bfloat16_bucket, bucket_count };

  template <class T>
  static constexpr BucketIndex bucket_for() {
    if constexpr (std::same_as<T, float>) {
      return float_bucket;
    } else if constexpr (std::same_as<T, double>) {
      return double_bucket;
    } else if constexpr (std::same_as<T, float16>) {
      return float16_bucket;
    } else {
      static_assert(std::same_as<T, bfloat16>, "sinter: this element type has no bucket; add it to BucketIndex");
      return bfloat16_bucket;
    }
  }

  template <class F>
  void for_each_bucket(const F& f) {
    for (const std::unique_ptr<Bucket<Device>>& bucket : buckets_) {
      if (bucket) f(*bucket);
    }
  }

  /// Checks that the ranks hold the same model, and returns their total number of rows. It clears `wanted` for a
  /// parameter that no rank has used, which then gets no gradient, as on a single device.
  Index negotiate_step(Communicator& communicator, Index rows, std::vector<char>& wanted) const {
    const std::vector<CallSignature> signatures = communicator.negotiate(
        {.call = GroupCall::average_gradients,
         .rows = rows,
         .missing_gradients = std::count(has_gradient_.begin(), has_gradient_.end(), 0),
         .weights = are_weights_trusted(communicator) || *current_capture != 0 ? 0 : hash_weights(),
         .address = values_.address()},
        values_.layout());
    refuse_shared_model(communicator, signatures);
    Index all_rows = 0;
    bool one_has_all = false;
    for (int other = 0; other < communicator.size(); ++other) {
      if (signatures[other].weights != signatures[0].weights && signatures[other].weights != 0 &&
          signatures[0].weights != 0) {
        fail<ValueError>({"average_gradients: the weights differ between rank 0 and rank ", other, ", as each rank ",
                          "draws its own random numbers. Call group.broadcast(model) before the first step"});
      }
      all_rows += signatures[other].rows;
      one_has_all = one_has_all || signatures[other].missing_gradients == 0;
    }
    trust_weights(communicator);
    if (all_rows == 0 || one_has_all) return all_rows;

    std::vector<char> marks(wanted.size() * signatures.size());
    communicator.all_gather_host(has_gradient_.data(), wanted.size(), marks.data());
    std::fill(wanted.begin(), wanted.end(), 0);
    for (std::size_t i = 0; i < marks.size(); ++i) wanted[i % wanted.size()] |= marks[i];
    return all_rows;
  }

  bool are_weights_trusted(const Communicator& communicator) const {
    return std::count(communicator.matched_models.begin(), communicator.matched_models.end(), identity()) > 0;
  }
  std::uint64_t identity() const { return hash_bytes(values_.layout(), values_.address()); }

  /// Hashes the weights, which waits for the device. Only the first step of a model that was not broadcast needs the
  /// hash.
  [[gnu::cold]] std::uint64_t hash_weights() const {
    std::uint64_t hash = hash_bytes({});
    std::string bytes;
    for (const Operand& value : values_.operands()) {
      bytes.resize(bytes_in(value));
      Runtime<Device>::download(values_.device(), *value.storage, value.address(), bytes.data(), bytes.size());
      hash = hash_bytes(bytes, hash);
    }
    return hash;
  }

  TensorList<Device> values_;
  std::unordered_set<const void*> seen_;
  std::vector<char> has_gradient_;
  std::unique_ptr<Bucket<Device>> buckets_[bucket_count];
};

}  // namespace sinter::detail::ranks
