// A shared library through which Python hands tensors and files to Sinter. Each function returns null or an error.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sinter/dlpack.hpp"
#include "sinter/nn.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;

namespace {

template <class Body>
const char* guarded(Body body) {
  static std::string message;
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    message = error.what();
    return message.c_str();
  }
}

/// Calls `body` with a value of the element type that NumPy and PyTorch call `type`.
template <class Body>
const char* with_type(std::string_view type, Body body) {
  return guarded([&] {
    if (type == "float32") return body(float{});
    if (type == "float64") return body(double{});
    if (type == "float16") return body(float16{});
    if (type == "bfloat16") return body(bfloat16{});
    if (type == "int32") return body(std::int32_t{});
    if (type == "int64") return body(std::int64_t{});
    if (type == "int8") return body(std::int8_t{});
    if (type == "uint8") return body(std::uint8_t{});
    if (type == "bool") return body(bool{});
    throw ValueError("unknown type");
  });
}

using Managed = DLManagedTensorVersioned;

}  // namespace

extern "C" {

const char* transpose_matrix(const char* type, Managed* in, Managed** out) {
  return with_type(type, [&]<class T>(T) { *out = to_dlpack(from_dlpack<T, 2>(in).t()); });
}

const char* transpose_plain_matrix(DLManagedTensor* in, DLManagedTensor** out) {
  return guarded([&] { *out = to_dlpack<DLManagedTensor>(from_dlpack<float, 2>(in).t()); });
}

const char* add_one_in_place(Managed* in) {
  return guarded([&] { from_dlpack<float, 2>(in) += 1; });
}

const char* double_scalar(Managed* in, Managed** out) {
  return guarded([&] { *out = to_dlpack(2 * from_dlpack<float, 0>(in)); });
}

const char* load_npy_matrix(const char* type, const char* path, bool convert, Managed** out) {
  return with_type(type, [&]<class T>(T) { *out = to_dlpack(load_npy<T, 2>(path, {.convert = convert})); });
}

const char* save_npy_matrix(const char* type, const char* path, Managed* in) {
  return with_type(type, [&]<class T>(T) {
    if constexpr (!std::same_as<T, bfloat16>) save_npy(path, from_dlpack<T, 2>(in));
  });
}

const char* load_safetensors_matrix(const char* type, const char* path, const char* name, bool convert, Managed** out) {
  return with_type(type,
                   [&]<class T>(T) { *out = to_dlpack(Safetensors(path).get<T, 2>(name, {.convert = convert})); });
}

/// Writes every matrix of a file, transposed, with the same metadata. `types` is in the order of the sorted names.
const char* transpose_safetensors(const char* from, const char* to, const char* const* types) {
  return guarded([&] {
    const Safetensors file(from);
    std::vector<NamedTensor> entries;
    for (const std::string& name : file.names()) {
      const char* error =
          with_type(*types++, [&]<class T>(T) { entries.emplace_back(name, file.get<T, 2>(name).t()); });
      if (error != nullptr) throw Error(error);
    }
    save_safetensors(to, entries, file.metadata());
  });
}

/// Loads a model and its optimizer, trains them for three steps on the file's batch, and saves them again.
const char* continue_training(const char* model_path, const char* optimizer_path, const char* batch_path) {
  return guarded([&] {
    nn::Sequential model{nn::Linear<double>(3, 4, Host{}), nn::ReLU{}, nn::BatchNorm1d<double>(4, Host{})};
    optim::AdamW optimizer(model);
    load_state(model_path, model);
    load_state(optimizer_path, optimizer);
    const Safetensors batch(batch_path);
    for (int step = 0; step < 3; ++step) {
      const Variable loss = mse_loss(model(track(batch.get<double, 2>("x"))), batch.get<double, 2>("y"));
      optimizer.zero_grad();
      loss.backward();
      optimizer.clip_grad_norm(0.25);
      optimizer.step();
    }
    save_state(model_path, model);
    save_state(optimizer_path, optimizer);
  });
}

/// Loads a checkpoint into a model whose last layer is tied to its first, and saves that as one file.
const char* load_and_save_tied_model(const char* from, const char* prefix, bool convert, const char* to) {
  return guarded([&] {
    nn::Sequential model{nn::Linear<double>(4, 4, Host{}), nn::BatchNorm1d<double>(4, Host{}),
                         nn::Linear<double>(4, 4, Host{})};
    model.get<2>().weight = model.get<0>().weight;
    load_state(from, model, {.convert = convert, .prefix = prefix});
    save_state(to, model);
  });
}

std::size_t bytes_in_use() { return memory_stats().in_use; }

}  // extern "C"
