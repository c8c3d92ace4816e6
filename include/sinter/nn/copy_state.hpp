#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sinter/lower/mover.hpp"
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
  /// Gives its elements in row-major order. Waits for the device.
  std::string (*bytes)(const StorageRef& tensor);
  /// Entries for which these are equal are one tied tensor.
  Operand elements;

  std::string description() const { return text({element, " ", shape.dims(rank)}); }
  bool operator<(const CopiedEntry& other) const { return name < other.name; }
};

template <class X>
const X& held_in(const StorageRef& owner) {
  return static_cast<const OwnerStorage<X>*>(owner.get())->owner;
}

template <class T, class Device>
std::string bytes_of_held(const StorageRef& owner) {
  const auto& tensor = held_in<WideTensor<T, Device>>(owner);
  std::string bytes(static_cast<std::size_t>(tensor.numel()) * sizeof(T), '\0');
  typename Mover<Device>::Packed(tensor).download(bytes.data());
  return bytes;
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
                       },
                       &bytes_of_held<T, DeviceOf<Member>>, operand_of(tensor_in(member))});
  });
  return entries;
}

// The functions below are templates, so that only a program that calls copy_state compiles them.

template <class Entries>
Entries sorted_by_name(Entries entries) {
  std::sort(entries.begin(), entries.end());
  return entries;
}

/// The entries must be sorted by name.
template <class Entries>
const CopiedEntry& entry_named(const Entries& entries, std::string_view name, const char* side) {
  // Clang 14 cannot instantiate `<` on strings inside this lambda.
  const auto found = std::partition_point(entries.begin(), entries.end(),
                                          [&](const CopiedEntry& entry) { return entry.name.compare(name) < 0; });
  if (found != entries.end() && found->name == name) return *found;
  fail<ValueError>({"copy_state: the ", side, " has no \"", name, "\". Both must be the same model"});
}

/// Throws for the first difference, in the order of the models' members.
template <class Entries>
void check_same_state(const Entries& sources, const Entries& targets) {
  const Entries sorted_sources = sorted_by_name(sources);
  const Entries sorted_targets = sorted_by_name(targets);
  for (const CopiedEntry& source : sources) entry_named(sorted_targets, source.name, "target");
  for (const CopiedEntry& target : targets) {
    const CopiedEntry& source = entry_named(sorted_sources, target.name, "source");
    if (source.description() == target.description()) continue;
    const std::string problem =
        text({"copy_state: \"", target.name, "\" is ", source.description(), " in the source and ",
              target.description(), " in the target. Construct both alike"});
    if (std::string_view(source.element) == target.element) fail<ShapeError>({problem});
    fail<ValueError>({problem});
  }
}

/// Throws where a tensor that the target has under two names would get two values. The sources must be sorted.
template <class Entries>
void check_tied_targets(const Entries& sources, Entries targets) {
  const auto address = [](const CopiedEntry& entry) { return reinterpret_cast<std::uintptr_t>(entry.elements.base); };
  std::sort(targets.begin(), targets.end(), [&](const CopiedEntry& a, const CopiedEntry& b) {
    return address(a) != address(b) ? address(a) < address(b) : a < b;
  });
  for (std::size_t i = 1; i < targets.size(); ++i) {
    if (targets[i].elements != targets[i - 1].elements) continue;
    const CopiedEntry& a = entry_named(sources, targets[i - 1].name, "source");
    const CopiedEntry& b = entry_named(sources, targets[i].name, "source");
    if (a.elements == b.elements || a.bytes(a.tensor) == b.bytes(b.tensor)) continue;
    fail<ValueError>({"copy_state: \"", a.name, "\" and \"", b.name, "\" are tied in the target, but differ in the ",
                      "source. Tie them in both models, or in neither"});
  }
}

}  // namespace detail

namespace nn {

/// Writes every parameter and buffer of one model to the one of the same name in another, on any device. If they do
/// not match, nothing is written.
template <detail::IsModule From, detail::IsModule To>
void copy_state(const From& from, const To& to) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  std::vector<CopiedEntry> sources = copied_entries(from);
  const std::vector<CopiedEntry> targets = copied_entries(to);
  check_same_state(sources, targets);
  sources = sorted_by_name(std::move(sources));
  check_tied_targets(sources, targets);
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
