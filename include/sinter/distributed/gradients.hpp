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

/// The parameters of one model.
template <class Device>
class GradientSet {
 public:
  explicit GradientSet(Device device) : values_(GroupCall::average_gradients, device) {}

  /// A parameter that comes under several names counts once.
  template <class T, int Rank>
  void add(const std::string& name, const Tensor<T, Rank, Device>& value, TrainableRef<T, Device> parameter) {
    if (!seen_.insert(parameter.get()).second) return;
    values_.add(name, value);
    std::unique_ptr<Bucket<Device>>& bucket = buckets_[bucket_for<T>];
    if (!bucket) bucket = std::make_unique<BucketOf<T, Device>>(values_.device());
    has_gradient_.push_back(parameter->has_gradient());
    static_cast<BucketOf<T, Device>&>(*bucket).add(std::move(parameter), has_gradient_.size() - 1);
  }

  /// Notes that the ranks' weights are the same now.
  void trust_weights(Link& link) const {
    if (!are_weights_trusted(link)) link.matched_models.push_back(identity());
  }

  /// The link is null for a rank that is alone.
  void average(Link* link, Index rows) {
    if (rows < 0) fail<ValueError>({"average_gradients: local_rows cannot be negative: ", rows});
    if (link == nullptr && rows > 0) return;
    // A mean over no rows is NaN, and that rank may also hold the gradients of an earlier step.
    if (rows == 0) std::fill(has_gradient_.begin(), has_gradient_.end(), 0);
    for_each_bucket([&](Bucket<Device>& bucket) { bucket.pack(has_gradient_, static_cast<double>(rows)); });

    std::vector<char> wanted(has_gradient_.size(), 1);
    const Index all_rows = link != nullptr ? meet(*link, rows, wanted) : 0;
    if (all_rows > 0) for_each_bucket([&](Bucket<Device>& bucket) { bucket.sum(*link); });
    const double factor = all_rows > 0 ? 1 / static_cast<double>(all_rows) : 0;
    for_each_bucket([&](Bucket<Device>& bucket) { bucket.unpack(wanted, factor); });
  }

 private:
  template <class T>
  static constexpr int bucket_for = std::same_as<T, float>     ? 0
                                    : std::same_as<T, double>  ? 1
                                    : std::same_as<T, float16> ? 2
                                                               : 3;

  template <class F>
  void for_each_bucket(const F& f) {
    for (const std::unique_ptr<Bucket<Device>>& bucket : buckets_) {
      if (bucket) f(*bucket);
    }
  }

  /// Returns the rows of all ranks. A parameter that no rank has used is not `wanted`, as on a single device.
  Index meet(Link& link, Index rows, std::vector<char>& wanted) const {
    const std::vector<Intent> intents =
        link.agree({.call = GroupCall::average_gradients,
                    .rows = rows,
                    .missing_gradients = std::count(has_gradient_.begin(), has_gradient_.end(), 0),
                    .weights = are_weights_trusted(link) || current_capture != 0 ? 0 : hash_weights(),
                    .address = values_.address()},
                   values_.layout());
    refuse_shared_model(link, intents);
    Index all_rows = 0;
    bool one_has_all = false;
    for (int other = 0; other < link.size(); ++other) {
      if (intents[other].weights != intents[0].weights && intents[other].weights != 0 && intents[0].weights != 0) {
        fail<ValueError>({"average_gradients: the weights differ between rank 0 and rank ", other, ", as each rank ",
                          "draws its own random numbers. Call group.broadcast(model) before the first step"});
      }
      all_rows += intents[other].rows;
      one_has_all = one_has_all || intents[other].missing_gradients == 0;
    }
    trust_weights(link);
    if (all_rows == 0 || one_has_all) return all_rows;

    std::vector<char> marks(wanted.size() * intents.size());
    link.share(has_gradient_.data(), wanted.size(), marks.data());
    std::fill(wanted.begin(), wanted.end(), 0);
    for (std::size_t i = 0; i < marks.size(); ++i) wanted[i % wanted.size()] |= marks[i];
    return all_rows;
  }

  bool are_weights_trusted(const Link& link) const {
    return std::count(link.matched_models.begin(), link.matched_models.end(), identity()) > 0;
  }
  std::uint64_t identity() const { return hash_bytes(values_.layout(), values_.address()); }

  /// Waits for the device. Only the first step of a model that was not broadcast needs it.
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
  std::unique_ptr<Bucket<Device>> buckets_[4];
};

}  // namespace sinter::detail::ranks
