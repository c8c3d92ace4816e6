// Continues some tokens with a LLaMA-like model, such as HuggingFaceTB/SmolLM2-135M-Instruct, from its unchanged
// folder. It prints a line for each token as it is drawn. examples/generate.py turns a prompt into tokens, and those
// into text:
//
//   python examples/generate.py build/test/examples/generate "Why is the sky blue?"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "choose_device.hpp"
#include "models/llama.hpp"
#include "sinter/npy.hpp"
#include "sinter/safetensors.hpp"

using namespace sinter;

namespace {

constexpr const char* usage =
    "usage: generate [--cpu | --gpu] [--weights float | bfloat16 | int8] [--tokens N] [--top-k K] [--top-p P] "
    "[--temperature T] [--seed S] [--logits FILE.npy] FOLDER TOKEN...";

struct Request {
  std::filesystem::path folder;
  std::vector<Index> prompt;
  std::string weights = "float";
  Index tokens = 200;
  llama::Sampling sampling;
  Index seed = 0;
  /// Gets the logits that each token was drawn from.
  std::string logits_file;
};

template <class Number>
void read_number(const std::string& word, Number& number) {
  std::istringstream stream(word);
  if (!(stream >> number) || !stream.eof())
    throw ValueError("\"" + word + "\" is not the number that belongs there\n" + usage);
}

Request parse(const examples::Arguments& words) {
  Request request;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with("--")) {
      if (request.folder.empty()) {
        request.folder = *word;
      } else {
        read_number(*word, request.prompt.emplace_back());
      }
      continue;
    }
    const std::string& option = *word;
    if (++word == words.end()) throw ValueError(option + " needs a value\n" + usage);
    if (option == "--weights")
      request.weights = *word;
    else if (option == "--tokens")
      read_number(*word, request.tokens);
    else if (option == "--top-k")
      read_number(*word, request.sampling.top_k);
    else if (option == "--top-p")
      read_number(*word, request.sampling.top_p);
    else if (option == "--temperature")
      read_number(*word, request.sampling.temperature);
    else if (option == "--seed")
      read_number(*word, request.seed);
    else if (option == "--logits")
      request.logits_file = *word;
    else
      throw ValueError("there is no option " + option + "\n" + usage);
  }
  if (request.prompt.empty()) throw ValueError(usage);
  const llama::Sampling& sampling = request.sampling;
  if (request.tokens < 1 || sampling.top_k < 1 || sampling.top_p <= 0 || sampling.temperature <= 0)
    throw ValueError(
        "--tokens, --top-k, --top-p and --temperature must be above 0. For the likeliest token, give --top-k 1");
  return request;
}

nlohmann::json read_config(const std::filesystem::path& folder) {
  std::ifstream file(folder / "config.json");
  if (!file) throw ValueError("cannot read " + (folder / "config.json").string() + ". Give the folder of a model");
  return nlohmann::json::parse(file);
}

llama::Config config_for(const Request& request, const nlohmann::json& json) {
  // transformers 5 saves the settings of the rotary embedding in an object of their own.
  const nlohmann::json& rope = json.contains("rope_parameters") ? json["rope_parameters"] : json;
  const bool is_plain = json.value("model_type", "") == "llama" && json.value("hidden_act", "silu") == "silu" &&
                        !json.value("attention_bias", false) && !json.value("mlp_bias", false) &&
                        json.value("rope_scaling", nlohmann::json()).is_null() &&
                        rope.value("rope_type", "default") == "default";
  if (!is_plain) throw ValueError("config.json must describe a llama model with SiLU, no biases and no rope_scaling");
  const auto prompt = static_cast<Index>(request.prompt.size());
  const Index longest = json.at("max_position_embeddings");
  if (request.tokens > longest - prompt) {
    throw ValueError("the model knows " + std::to_string(longest) + " positions, and the prompt takes " +
                     std::to_string(prompt) + ". Shorten it, or ask for fewer --tokens");
  }
  const Index heads = json.at("num_attention_heads");
  return {.layers = json.at("num_hidden_layers"),
          .heads = heads,
          .key_heads = json.value("num_key_value_heads", heads),
          .head_width = json.value("head_dim", json.at("hidden_size").get<Index>() / std::max<Index>(heads, 1)),
          .context = prompt + request.tokens,
          .epsilon = json.at("rms_norm_eps"),
          .rope_base = rope.value("rope_theta", 10000.0),
          .ties_embeddings = json.value("tie_word_embeddings", false)};
}

template <class Keep, class Device>
void generate(const Request& request, Keep keep, Device device) {
  const nlohmann::json json = read_config(request.folder);
  const auto model = llama::load(Safetensors(request.folder), config_for(request, json), keep, device);
  const nlohmann::json last_tokens = json.value("eos_token_id", nlohmann::json());
  manual_seed(static_cast<std::uint64_t>(request.seed));

  const auto length = static_cast<Index>(request.prompt.size());
  const Tensor logits = model(from_vector<Index>(request.prompt, {length}, device), arange<Index>(length, device));
  const Tensor token = llama::sample(logits, request.sampling);
  Tensor position = full<Index>({1}, length, device);
  const auto draw_next = capture(device, [&] {
    logits.assign(model(token, position));
    token.assign(llama::sample(logits, request.sampling));
    position += 1;
  });

  std::vector<float> all_logits;
  Index drawn = 0;
  const auto start = std::chrono::steady_clock::now();
  for (;; draw_next()) {
    const Index next = token.item();
    std::printf("token %lld\n", static_cast<long long>(next));
    std::fflush(stdout);
    if (!request.logits_file.empty()) std::ranges::copy(logits.to_vector(), std::back_inserter(all_logits));
    if (++drawn == request.tokens || std::find(last_tokens.begin(), last_tokens.end(), next) != last_tokens.end())
      break;
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  if (drawn > 1) std::printf("%.1f tokens a second\n", static_cast<double>(drawn - 1) / seconds.count());
  if (!request.logits_file.empty())
    save_npy(request.logits_file, from_vector<float>(all_logits, {drawn, logits.numel()}));
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run_on_chosen_device(argc, argv, [](auto device, const examples::Arguments& words) {
    const Request request = parse(words);
    if (request.weights == "float") return generate(request, llama::in_float, device);
    if (request.weights == "bfloat16") return generate(request, llama::in_bfloat16, device);
    if (request.weights == "int8") return generate(request, llama::in_8_bits, device);
    throw ValueError("--weights is float, bfloat16 or int8, not " + request.weights);
  });
}
