#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "sinter/distributed/gradients.hpp"
#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail::ranks {

template <class X>
concept HasGradient = is_parameter<X> || is_variable<X>;

/// Calls `f(name, entry)` for each tensor, parameter and Variable of a module, of a list, or of itself.
template <class Whole, class F>
void visit_entries(Whole& whole, const F& f, const std::string& name = {}) {
  using Plain = std::remove_const_t<Whole>;
  if constexpr (is_tensor<Plain> || HasGradient<Plain>) {
    f(name, whole);
  } else if constexpr (IsList<Plain>) {
    Index position = 0;
    for (auto& element : whole) visit_entries(element, f, text({name, name.empty() ? "" : ".", position++}));
  } else {
    visit_state(whole, f, name.empty() ? name : name + ".");
  }
}

/// The rows from `first` up to `first + count`.
struct RowRange {
  Index first;
  Index count;
};

/// Returns a rank's share of the rows. The first ranks take one more row where the rows do not divide evenly.
inline RowRange rows_of_rank(Index rows, int rank, int size) {
  const Index longer = rows % size;
  return {rows / size * rank + smaller(rank, longer), rows / size + (rank < longer ? 1 : 0)};
}

}  // namespace detail::ranks

namespace distributed {

/// One rank's handle on the ranks that train together, from `launch` or `mpi_group`. All ranks must call `all_reduce`,
/// `gather`, `broadcast` and `average_gradients` in the same order, each from one thread at a time. On Cuda these join
/// the current stream, and wait for the other ranks' hosts but not for any GPU.
template <detail::DeviceTag Device>
class Group {
  using Call = detail::ranks::GroupCall;
  using List = detail::ranks::TensorList<Device>;
  using Gradients = detail::ranks::GradientSet<Device>;

 public:
  /// For the library. The communicator is null for a rank that is alone.
  Group(Device device, std::shared_ptr<detail::ranks::Communicator> communicator)
      : device_(device), communicator_(std::move(communicator)) {}

  int rank() const { return communicator_ ? communicator_->rank() : 0; }
  int size() const { return communicator_ ? communicator_->size() : 1; }
  Device device() const { return device_; }

  /// This rank's rows of x, on this rank's device: a view where x is a tensor there already. 31 rows on two ranks give
  /// 16 and 15, and 2 rows on three give 1, 1 and 0.
  template <detail::TensorLike X>
  auto shard(const X& x) const {
    static_assert(X::rank > 0, "sinter: shard splits the first axis, so it needs one; add it with unsqueeze");
    const detail::ranks::RowRange rows = detail::ranks::rows_of_rank(x.shape()[0], rank(), size());
    return sinter::eval(sinter::slice<0>(x, rows.first, rows.first + rows.count)).to(device_);
  }

  /// On every rank, a new tensor with the rows of all ranks, in their order. Their counts may differ.
  template <detail::TensorLike X>
  detail::TensorOf<X> gather(const X& x) const {
    static_assert(X::rank > 0, "sinter: gather joins along the first axis, so it needs one; add it with unsqueeze");
    const detail::TensorOf<X> mine = plain(x);
    const auto list = list_of(Call::gather, mine);
    if (!communicator_) return sinter::clone(mine);
    const detail::ranks::GatheredRows all = detail::ranks::gather_rows(*communicator_, list, X::rank);
    Shape<X::rank> shape = mine.shape();
    shape.values[0] = all.rows;
    auto* data = static_cast<detail::ValueOf<X>*>(all.storage->data);
    return {all.storage, data, shape, detail::row_major_strides(shape), device_};
  }

  /// The sum over the ranks, with the same bits on each. A tensor is overwritten with it, and returned.
  template <detail::TensorLike X>
  detail::TensorOf<X> all_reduce(const X& x) const {
    using T = detail::ValueOf<X>;
    static_assert(!std::same_as<T, bool>, "sinter: all_reduce adds, which bool cannot; count with cast<int32_t>(x)");
    detail::TensorOf<X> total = plain(x);
    const auto list = list_of(Call::all_reduce, total);
    if (!communicator_) return total;
    if constexpr (detail::Half<T>) {
      total.assign(sinter::cast<T>(all_reduce(sinter::cast<float>(total))));
    } else if constexpr (!std::same_as<T, bool>) {
      detail::ranks::sum_over_ranks(*communicator_, list, detail::ranks::data_type_of<T>());
    }
    return total;
  }

  /// Overwrites a model's parameters and buffers with those of rank `root`. It also takes a tensor, a Variable or a
  /// list of them.
  template <class Model>
  void broadcast(const Model& model, int root = 0) const {
    if (root < 0 || root >= size()) {
      detail::fail<ValueError>({"broadcast: the root must be a rank from 0 to ", size() - 1, ", not ", root});
    }
    List list(Call::broadcast, device_);
    detail::ranks::visit_entries(model, [&]<class X>(const std::string& name, const X& entry) {
      require_own_kind<X>();
      if constexpr (detail::is_tensor<X>) {
        list.add(name, entry);
      } else {
        list.add(name, entry.value());
      }
    });
    if (!communicator_) return;
    detail::ranks::broadcast_list(*communicator_, list, root, !detail::is_tensor<Model>);
    if constexpr (!detail::is_tensor<Model>) gradients_of(model, true).trust_weights(*communicator_);
  }

  /// Turns the gradients of each rank's mean loss over its `local_rows` into those of the mean over all ranks' rows,
  /// with the same bits on each. A rank with no rows adds nothing, whether or not it has called `backward`.
  template <class Model>
  void average_gradients(const Model& model, detail::Extent local_rows) const {
    static_assert(!detail::is_tensor<Model>, "sinter: a plain tensor has no gradient; add it up with all_reduce");
    gradients_of(model, false).average(communicator_.get(), local_rows.value);
  }

 private:
  // `require_own_kind` and `plain` have deduced return types, so that the compiler reports their assertions before any
  // other error.
  template <class X>
  static auto require_own_kind() {
    static_assert(std::same_as<detail::DeviceOf<X>, Device>,
                  "sinter: this lives on another kind of device than the group; copy it with .to(group.device())");
  }

  template <class X>
  static auto plain(const X& x) {
    static_assert(!detail::Tracked<X>, "sinter: no gradient flows between ranks through this; pass detach(x)");
    require_own_kind<X>();
    return detail::TensorOf<X>(x);
  }

  template <class X>
  List list_of(Call call, const X& x) const {
    List list(call, device_);
    list.add({}, x);
    return list;
  }

  template <class Model>
  Gradients gradients_of(const Model& model, bool skips_other_variables) const {
    Gradients gradients(device_);
    detail::ranks::visit_entries(model, [&]<class X>(const std::string& name, const X& entry) {
      if constexpr (detail::ranks::HasGradient<X>) {
        require_own_kind<X>();
        if constexpr (detail::is_variable<X>) {
          if (skips_other_variables && !(entry.history() && entry.history()->is_parameter)) return;
        }
        gradients.add(name, entry.value(), detail::trainable_of(entry, "average_gradients"));
      }
    });
    return gradients;
  }

  Device device_;
  std::shared_ptr<detail::ranks::Communicator> communicator_;
};

}  // namespace distributed
}  // namespace sinter
