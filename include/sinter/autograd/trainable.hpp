#pragma once

#include <cstdint>

#include "sinter/autograd/history.hpp"
#include "sinter/lower/evaluator.hpp"
#include "sinter/ops/factories.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail {

/// Adds to the gradient of a 16-bit parameter, which is kept as a float sum and as that sum rounded. The rounded
/// one counts where it has been written since: that is either known, or shows in the two disagreeing.
template <class T>
struct Deposit {
  static constexpr const char* name = "add_gradient";

  SINTER_FN Pack<float, float> operator()(float gradient, float sum, float rounded) const {
    const float before = math::select((static_cast<float>(T(sum)) == rounded) & (was_written == 0), sum, rounded);
    const float after = gradient + math::select(adds != 0, before, 0.0F);
    return pack(after, after);
  }

  std::uint32_t adds;
  std::uint32_t was_written;
};

/// The start of a tape: a row-major value, with a gradient that outlasts backward passes.
template <class T, class Device>
class Trainable : public History<Device> {
 public:
  Trainable(Tensor<T, 1, Device> elements, Dims extents)
      : History<Device>(extents, elements.device()), value_(std::move(elements)) {
    this->is_parameter = true;
    this->has_own_buffer = !Half<T>;
    if constexpr (Half<T>) this->set_lasting_rule(&deposit);
  }

  /// All elements along one axis.
  const Tensor<T, 1, Device>& flat_value() const { return value_; }

  /// The same for the gradient's buffer, which is allocated at first use and never moves. Its elements mean nothing
  /// unless has_gradient().
  const Tensor<T, 1, Device>& flat_gradient() {
    if (!buffer_.storage()) allocate_buffer();
    return buffer_;
  }

  bool has_gradient() const {
    if (is_frozen_) return false;
    return has_gradient_ || (is_filled_by_replays_ && buffer_.storage()->write_count() != writes_when_cleared_);
  }

  bool is_frozen() const { return is_frozen_; }

  void set_frozen(bool is_frozen) {
    if (is_frozen != is_frozen_) clear_gradient();
    is_frozen_ = is_frozen;
  }

  /// The next contribution overwrites the buffer, so this launches nothing, unless a graph only ever adds to it.
  [[gnu::noinline]] void clear_gradient() {
    has_gradient_ = false;
    if (*current_capture != 0 && *current_capture == filled_in_capture_) is_filled_by_replays_ = false;
    if (is_added_to_by_replays_) {
      zero_buffer();
    } else if (buffer_.storage()) {
      writes_when_cleared_ = buffer_.storage()->write_count();
    }
  }

  /// Says that the caller writes the buffer now. Returns whether it held a gradient until now.
  [[gnu::noinline]] bool mark_gradient() {
    const bool held = has_gradient();
    if (*current_capture != 0) {
      is_added_to_by_replays_ |= held && filled_in_capture_ != *current_capture;
      is_filled_by_replays_ = true;
      filled_in_capture_ = *current_capture;
    }
    flat_gradient().storage()->count_write();
    has_gradient_ = true;
    return held;
  }

  /// The places that a gather's gradient was added to.
  struct Picked {
    GatherLayout layout;
    Operand indices;
    FullShape shape;
  };

  /// Says that the buffer holds zeros but for these places, as it does after the backward pass of an embedding. The
  /// next one then clears only those. `indices` holds a copy that nothing else writes.
  void note_only(const Picked& picked) {
    picked_ = picked;
    picked_indices_ = StorageRef(picked.indices.storage);
    writes_when_picked_ = buffer_.storage()->write_count();
  }

  /// Null unless that still holds. Writes through a pointer are not counted, so it never does once the user has seen
  /// the buffer.
  const Picked* only_picked() const {
    return picked_indices_ && !is_given_out_ && buffer_.storage()->write_count() == writes_when_picked_ ? &picked_
                                                                                                        : nullptr;
  }

  /// The buffer, with zeros in it where it holds no gradient.
  const Tensor<T, 1, Device>& gradient_or_zeros() {
    is_given_out_ = true;
    if (!has_gradient()) zero_buffer();
    return buffer_;
  }

 private:
  /// Takes in the float gradient that a 16-bit parameter has collected in one pass.
  static void deposit(Entry& entry) {
    auto& self = static_cast<Trainable&>(entry);
    if (!self.has_collected()) return;
    const bool was_written = self.was_written_since_deposit();
    const Deposit<T> op{self.mark_gradient(), was_written};
    const auto shaped = [&](const auto& flat) {
      return dense_operand(flat.storage().get(), flat.address(), self.shape, sizeof *flat.address());
    };
    const Operand sum = shaped(self.sums_);
    const Operand rounded = shaped(self.buffer_);
    Operand targets[] = {sum, rounded};
    Evaluation<Device> evaluation(self.device);
    const auto gradient =
        map_nodes<float>(Weighted<float>::of(self.gradient), evaluation.template wide<float>(self.gradient.tensor));
    run(evaluation, {targets, 2},
        map_nodes<Pack<float, T>>(op, gradient, evaluation.template wide<float>(sum),
                                  evaluation.template wide<T>(rounded)));
    self.writes_when_deposited_ = self.buffer_.storage()->write_count();
  }

  /// A replay counts as a write, and a graph repeats the answer that it was recorded with. So the count is trusted only
  /// where no graph has added to this gradient, or within the capture that last did.
  bool was_written_since_deposit() const {
    return filled_in_capture_ == *current_capture && buffer_.storage() &&
           buffer_.storage()->write_count() != writes_when_deposited_;
  }

  void retire() noexcept override { this->gradient_storage = {}; }

  [[gnu::cold, gnu::noinline]] void allocate_buffer() {
    if constexpr (Half<T>) sums_ = allocate<float>("grad", value_.shape(), this->device);
    buffer_ = allocate<T>("grad", value_.shape(), this->device);
  }

  [[gnu::noinline]] void zero_buffer() {
    detail::fill(flat_gradient(), 0);
    if constexpr (Half<T>) detail::fill(sums_, 0);
    writes_when_cleared_ = buffer_.storage()->write_count();
  }

  Tensor<T, 1, Device> value_;
  Tensor<T, 1, Device> buffer_;
  /// Only for 16-bit elements.
  Tensor<float, 1, Device> sums_;
  bool has_gradient_ = false;
  bool is_frozen_ = false;
  // A replay repeats the kernels of a backward pass but none of this bookkeeping, so it shows only as a write.
  bool is_filled_by_replays_ = false;
  bool is_added_to_by_replays_ = false;
  std::uint32_t filled_in_capture_ = 0;
  std::uint64_t writes_when_cleared_ = 0;
  std::uint64_t writes_when_deposited_ = 0;

  bool is_given_out_ = false;
  Picked picked_ = {};
  StorageRef picked_indices_;
  std::uint64_t writes_when_picked_ = 0;
};

/// Equal for two handles on one parameter.
template <class T, class Device>
using TrainableRef = Ref<Trainable<T, Device>>;

template <class T, class Device>
[[gnu::noinline]] History<Device>* new_trainable(const Tensor<T, 1, Device>& elements, Dims shape) {
  return new Trainable<T, Device>(elements, shape);
}

}  // namespace sinter::detail
SINTER_STRICT_FLOAT_END
