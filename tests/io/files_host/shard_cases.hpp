#pragma once

// Sharded models, and the folders that hold a model.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "io/files_host/refusals.hpp"

namespace sinter::test {
namespace {

const std::string first_shard = "model-00001-of-00002.safetensors";
const std::string second_shard = "model-00002-of-00002.safetensors";
const std::string index_name = "model.safetensors.index.json";

/// A file with one pair of floats.
std::string shard_with(const std::string& name, float first) {
  return safetensors(R"({"__metadata__":{"format":"pt"},)" + entry(name, "F32", "[2]", "[0,8]") + "}",
                     bytes_of<float>({first, first + 1}));
}

std::string index_with(const std::string& shard_of_0, const std::string& shard_of_1) {
  return R"({"metadata": {"total_size": 16, "note": "kept"}, "weight_map": {"0": ")" + shard_of_0 + R"(", "1": ")" +
         shard_of_1 + "\"}}";
}

void write_sharded(const Folder& folder) {
  folder.write(shard_with("1", 3), first_shard);
  folder.write(shard_with("0", 1), second_shard);
  folder.write(index_with(second_shard, first_shard), index_name);
}

std::vector<Tensor<float, 1>> two_pairs() { return {from_vector<float>({7, 7}, {2}), from_vector<float>({7, 7}, {2})}; }

void check_loads_both_pairs(const Path& path) {
  const Safetensors file(path);
  CHECK_EQ(file.names(), std::vector<std::string>{"0", "1"});
  check_equal(file.get<float, 1>("1"), {3, 4});
  const std::vector model = two_pairs();
  load_state(path, model);
  check_equal(model[0], {1, 2});
  check_equal(model[1], {3, 4});
}

void model_is_refused(const Path& path, Phrases phrases, int line = __builtin_LINE()) {
  check_throws<FormatError>([&] { Safetensors{path}; }, phrases, __FILE__, line);
  const std::vector model = two_pairs();
  check_throws<FormatError>([&] { load_state(path, model, {.allow_missing = true}); }, phrases, __FILE__, line);
  for (const auto& pair : model) check_equal(pair, {7, 7}, __FILE__, line);
}

TEST_CASE("a sharded model opens by its index or its folder") {
  const Folder folder;
  write_sharded(folder);
  folder.write(shard_with("0", 9), "consolidated.safetensors");
  check_loads_both_pairs(folder / index_name);
  check_loads_both_pairs(folder.path());
  check_loads_both_pairs(folder / "");
  CHECK(Safetensors(folder.path()).metadata() ==
        std::map<std::string, std::string>{{"format", "pt"}, {"note", "kept"}});

  fs::create_directory(folder / "sub");
  folder.write(shard_with("1", 3), "sub/größe");
  for (const std::string& index : {
           "\xEF\xBB\xBF\r\n" + index_with(second_shard, first_shard) + "\r\n",
           index_with("./" + second_shard, R"(sub\/gr\u00f6\u00dfe)"),
           R"({"new": [{"weight_map": 1}], "weight_map": {"1": "sub/größe", "1": "sub//größe", "0": ")" + second_shard +
               R"("}, "metadata": null})",
       }) {
    check_loads_both_pairs(folder.write(index, "any name"));
  }
}

TEST_CASE("a snapshot in the Hugging Face cache opens, although its files are links out of it") {
  const Folder blobs;
  write_sharded(blobs);
  const Folder repository;
  const Path snapshot = repository / "snapshots" / "revision";
  fs::create_directories(snapshot);
  fs::create_directory(repository / "blobs");
  for (const std::string& name : {first_shard, second_shard, index_name}) {
    const std::string hash = std::to_string(std::hash<std::string>{}(name));
    fs::rename(blobs / name, repository / "blobs" / hash);
    fs::create_symlink("../../blobs/" + hash, snapshot / name);
  }
  check_loads_both_pairs(snapshot);
  check_loads_both_pairs(snapshot / index_name);
  model_is_refused(repository.path(), {"Hugging Face cache", "snapshots/"});
  fs::remove(fs::canonical(snapshot / first_shard));
  model_is_refused(snapshot, {first_shard, "is missing"});
}

TEST_CASE("a folder opens where it leaves no doubt which model is meant") {
  const Folder folder;
  const std::string whole =
      safetensors("{" + entry("0", "F32", "[2]", "[0,8]") + "," + entry("1", "F32", "[2]", "[8,16]") + "}",
                  bytes_of<float>({1, 2, 3, 4}));
  model_is_refused(folder.path(), {"no .safetensors file"});
  folder.write("", "pytorch_model.bin");
  model_is_refused(folder.path(), {"pickles", "save_file"});
  folder.write(shard_with("1", 3), first_shard);
  model_is_refused(folder.path(), {"without their index"});

  folder.write(whole, "adapter_model.safetensors");
  folder.write("resource fork", "._adapter_model.safetensors");
  check_loads_both_pairs(folder.path());
  folder.write(shard_with("0", 9), "optimizer.safetensors");
  model_is_refused(folder.path(), {"2 models", "'adapter_model.safetensors'", "'optimizer.safetensors'"});
  folder.write(whole, "model.safetensors");
  check_loads_both_pairs(folder.path());
  folder.write(index_with("model.safetensors", "./model.safetensors"), index_name);
  check_loads_both_pairs(folder.path());
  write_sharded(folder);
  model_is_refused(folder.path(), {"both 'model.safetensors'", index_name});

  const Folder other;
  write_sharded(other);
  fs::rename(other / index_name, other / "diffusion_pytorch_model.safetensors.index.json");
  check_loads_both_pairs(other.path());
}

TEST_CASE("the shards of a variant open by their folder, wherever the variant stands in their names") {
  for (const std::string variant_index : {"model.safetensors.index.fp16.json", "model.safetensors.fp16.index.json",
                                          "model.fp16.safetensors.index.json"}) {
    for (const bool is_after_count : {false, true}) {
      const auto shard = [&](const std::string& number) {
        return is_after_count ? "model-" + number + ".fp16.safetensors" : "model.fp16-" + number + ".safetensors";
      };
      const Folder folder;
      folder.write(shard_with("0", 1), shard("00001-of-00002"));
      model_is_refused(folder.path(), {"without their index"});
      folder.write(shard_with("1", 3), shard("00002-of-00002"));
      folder.write(index_with(shard("00001-of-00002"), shard("00002-of-00002")), variant_index);
      check_loads_both_pairs(folder.path());

      folder.write(shard_with("0", 9), "model.fp16.safetensors");
      model_is_refused(folder.path(), {"both 'model.fp16.safetensors'", variant_index});
      fs::rename(folder / "model.fp16.safetensors", folder / "model.bf16.safetensors");
      model_is_refused(folder.path(), {"2 models", "'model.bf16.safetensors'", variant_index});
    }
  }
}

TEST_CASE("a bad index is refused, and changes nothing") {
  const Folder folder;
  const Folder outside;
  write_sharded(folder);
  write_sharded(outside);
  const auto refused = [&](const std::string& index, Phrases phrases, int line = __builtin_LINE()) {
    folder.write(index, index_name);
    model_is_refused(folder.path(), phrases, line);
  };
  refused(index_with(second_shard, "lost.safetensors"), {index_name, "'lost.safetensors'", "is missing"});
  refused(index_with(second_shard, second_shard), {"puts '1' in", "does not hold it"});
  refused(index_with(second_shard, index_name), {"is JSON text"});
  const std::string sibling = "../" + outside.path().filename().string() + "/" + first_shard;
  for (const std::string& shard :
       {sibling, "./" + sibling, (outside / first_shard).string(), ""s, ".."s, "sub/"s, first_shard + "\\u0000"}) {
    refused(index_with(second_shard, shard), {"puts '1' in", "not a file within its folder"});
  }
  for (const char* map : {"[]", "null", "\"a\"", R"({"0": 1})", R"({"0": null})", R"({"0": {}})", R"({"0": ["a"]})"}) {
    refused(R"({"weight_map": )"s + map + "}", {"damaged index", "must map"});
  }
  refused(R"({"weight_map": {}})", {"is empty"});
  refused(R"({"weight_map": {}, "weight_map": {}})", {"repeated"});
  refused(R"({"model_type": "bert"})", {"without the \"weight_map\""});
  const std::string good = index_with(second_shard, first_shard);
  for (std::size_t size = 1; size < good.size(); ++size) refused(good.substr(0, size), {"not valid JSON"});

  folder.write(shard_with("0", 9), "again.safetensors");
  refused(R"({"weight_map": {"0": "again.safetensors", "0": ")" + second_shard + "\"}}",
          {"'0' in two shards", "again.safetensors", second_shard});
  folder.write(
      safetensors("{" + entry("0", "F32", "[2]", "[0,8]") + "," + entry("1", "F32", "[0]", "[8,8]") + "}", two_floats),
      "unlisted.safetensors");
  refused(index_with("unlisted.safetensors", first_shard), {"'1' in two shards"});
  fs::resize_file(folder / first_shard, fs::file_size(folder / first_shard) - 1);
  refused(good, {first_shard, "cut off"});
}

}  // namespace
}  // namespace sinter::test
