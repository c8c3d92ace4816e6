#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

#include "sinter/nn/module.hpp"

namespace sinter {
namespace detail {

template <class Named>
const char* signature_naming() {
  return __PRETTY_FUNCTION__;
}

/// The class in such a signature, without its scopes and template arguments.
inline std::string class_name(std::string_view signature) {
  constexpr std::string_view marker = "Named = ";
  std::string name;
  int depth = 0;
  for (const char letter : signature.substr(signature.find(marker) + marker.size())) {
    if (depth == 0 && (letter == ']' || letter == ';')) break;
    depth += letter == '<' ? 1 : 0;
    if (depth == 0) name += letter;
    depth -= letter == '>' ? 1 : 0;
  }
  return name.substr(name.rfind(':') + 1);
}

/// A module that has `settings()` is described by them, and any other by its parameters and buffers.
template <class Member>
std::string outline(const Member& member, const std::string& indent) {
  if constexpr (IsState<Member>) {
    return text(
        {is_tensor<Member> ? "buffer " : "parameter ", element_name<ValueOf<Member>>(), " ", member.shape().dims()});
  } else {
    constexpr bool has_settings = requires { text({member.settings()}); };
    std::string inside;
    if constexpr (has_settings) inside = member.settings();
    std::string lines;
    visit_members(member, [&]<class Part>(std::string_view name, const Part& part) {
      if (!has_settings || !IsState<Part>)
        lines += text({indent, "  (", name, "): ", outline(part, indent + "  "), "\n"});
    });
    if (!lines.empty()) inside = text({inside, "\n", lines, indent});
    return text({IsList<Member> ? "ModuleList" : class_name(signature_naming<Member>()), "(", inside, ")"});
  }
}

}  // namespace detail

namespace nn {

/// Prints a module and all that it visits, laid out as PyTorch does.
template <class Traits, detail::IsModule M>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const M& module) {
  return out << detail::outline(module, "").c_str();
}

template <class Traits, class T, int Rank, class Device>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Parameter<T, Rank, Device>& parameter) {
  return out << parameter.value();
}

}  // namespace nn
}  // namespace sinter
