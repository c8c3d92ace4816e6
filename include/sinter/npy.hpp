#pragma once

// NumPy's .npy files.

#include "sinter/core/headers_begin.hpp"

#include <concepts>
#include <filesystem>

#include "sinter/io/any_tensor.hpp"
#include "sinter/io/input_file.hpp"
#include "sinter/io/npy_format.hpp"
#include "sinter/io/read_tensor.hpp"
#include "sinter/sinter.hpp"

namespace sinter {

/// Reads an array of exactly this type and rank or, with `{.convert = true}`, of any type of number.
template <class T, int Rank, detail::DeviceTag Device = Host>
Tensor<T, Rank, Device> load_npy(const std::filesystem::path& path, Device device = {},
                                 detail::ReadOptions options = {}) {
  const detail::InputFile file("load_npy", path);
  return detail::read_tensor<T, Rank>(file.subject(), detail::parse_npy(file), device, options);
}

template <class T, int Rank>
Tensor<T, Rank> load_npy(const std::filesystem::path& path, detail::ReadOptions options) {
  return load_npy<T, Rank>(path, Host{}, options);
}

/// Writes a tensor or an expression. Where that fails, a file already at `path` is left as it was.
template <detail::TensorLike X>
void save_npy(const std::filesystem::path& path, const X& x) {
  static_assert(!std::same_as<detail::ValueOf<X>, bfloat16>,
                "sinter: an .npy file cannot hold bfloat16; save cast<float>(x), or use save_safetensors");
  const detail::AnyTensor tensor{detail::plain_value(x)};
  detail::ReplacementFile file(detail::file_subject("save_npy", path), path);
  file.write(detail::npy_header(tensor.dtype(), tensor.shape()));
  tensor.write_to(file);
  file.commit();
}

}  // namespace sinter

#include "sinter/core/headers_end.hpp"
