#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail {

template <class T, class Device>
using WideTensor = Tensor<T, max_rank, Device>;

/// A view with all eight axes, so that copying is compiled once for all ranks. Throws for an unbound tensor.
template <class T, int Rank, class Device>
WideTensor<T, Device> widened(const Tensor<T, Rank, Device>& x) {
  return leaf_of<T, max_rank>(operand_of(as_node(x)), x.device()).tensor();
}

/// A parameter or a buffer, without its type.
struct CopiedEntry {
  std::string name;
  const char* element;
  int rank;
  FullShape shape;
  /// Holds a WideTensor, of the type that `type` stands for.
  StorageRef tensor;
  const void* type;
  /// Gives the same for a copy on Host.
  StorageRef (*on_host)(const StorageRef& tensor);

  std::string description() const { return text({element, " ", shape.dims(rank)}); }
};

template <class X>
const X& held_in(const StorageRef& owner) {
  return static_cast<const OwnerStorage<X>*>(owner.get())->owner;
}

template <class Model>
std::vector<CopiedEntry> copied_entries(const Model& model) {
  std::vector<CopiedEntry> entries;
  visit_state(model, [&]<class Member>(const std::string& name, const Member& member) {
    using T = ValueOf<Member>;
    using Held = WideTensor<T, DeviceOf<Member>>;
    entries.push_back({name, element_name<T>(), Member::rank, full_shape(member.shape().dims()),
                       StorageRef(new OwnerStorage<Held>(widened(tensor_in(member)))), &type_tag<Held>,
                       [](const StorageRef& held) {
                         return StorageRef(new OwnerStorage<WideTensor<T, Host>>(held_in<Held>(held).to(Host{})));
                       }});
  });
  return entries;
}

inline const CopiedEntry& entry_named(const std::vector<CopiedEntry>& entries, std::string_view name,
                                      const char* side) {
  for (const CopiedEntry& entry : entries) {
    if (entry.name == name) return entry;
  }
  fail<ValueError>({"copy_state: the ", side, " has no \"", name, "\". Both must be the same model"});
}

inline void check_same_state(const std::vector<CopiedEntry>& sources, const std::vector<CopiedEntry>& targets) {
  for (const CopiedEntry& source : sources) entry_named(targets, source.name, "target");
  for (const CopiedEntry& target : targets) {
    const CopiedEntry& source = entry_named(sources, target.name, "source");
    if (source.description() == target.description()) continue;
    const std::string problem =
        text({"copy_state: \"", target.name, "\" is ", source.description(), " in the source and ",
              target.description(), " in the target. Construct both alike"});
    if (std::string_view(source.element) == target.element) fail<ShapeError>({problem});
    fail<ValueError>({problem});
  }
}

}  // namespace detail

namespace nn {

/// Writes every parameter and buffer of one model to the one of the same name in another, on any device. If they do
/// not match, nothing is written.
template <detail::IsModule From, detail::IsModule To>
void copy_state(const From& from, const To& to) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const std::vector<CopiedEntry> sources = copied_entries(from);
  check_same_state(sources, copied_entries(to));
  visit_state(to, [&]<class Member>(const std::string& name, const Member& member) {
    using T = ValueOf<Member>;
    using Held = WideTensor<T, DeviceOf<Member>>;
    const CopiedEntry& source = entry_named(sources, name, "source");
    const Held values = source.type == &type_tag<Held>
                            ? held_in<Held>(source.tensor).to(member.device())
                            : held_in<WideTensor<T, Host>>(source.on_host(source.tensor)).to(member.device());
    widened(tensor_in(member)).assign(values);
  });
}

}  // namespace nn
}  // namespace sinter
