"""Runs SmolLM2 in llama.cpp, for with_servers.cpp. It reads the seeded weights from a GGUF file, written here."""

import ctypes
import functools
import tempfile
from typing import Any

import numpy
from inputs import SmolLm2, split_precision
from serving import Peer, Run, serve

try:
    import gguf
    import llama_cpp
except ModuleNotFoundError:
    llama_cpp = None


def describe() -> str:
    return f"llama.cpp, as llama-cpp-python {llama_cpp.__version__} builds it for this CPU" if llama_cpp else ""


def with_pairs_interleaved(weight: numpy.ndarray) -> numpy.ndarray:
    """llama.cpp rotates neighbours, where transformers rotates the two halves of a head."""
    return weight.reshape(-1, 2, SmolLm2.HEAD_WIDTH // 2, SmolLm2.WIDTH).swapaxes(1, 2).reshape(weight.shape)


def write_model(path: str, precision: str) -> None:
    sizes, kinds = SmolLm2, gguf.GGMLQuantizationType
    kind = {"float": kinds.F32, "bfloat16": kinds.BF16, "8 bits": kinds.Q8_0}[precision]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(sizes.VOCABULARY)
    writer.add_context_length(8192)
    writer.add_embedding_length(sizes.WIDTH)
    writer.add_feed_forward_length(sizes.HIDDEN)
    writer.add_block_count(sizes.LAYERS)
    writer.add_head_count(sizes.HEADS)
    writer.add_head_count_kv(sizes.KEY_HEADS)
    writer.add_rope_freq_base(sizes.ROPE_BASE)
    writer.add_layer_norm_rms_eps(sizes.EPSILON)
    matrices, norms = {"token_embd": sizes.embedding()}, ["output_norm"]
    for number in range(sizes.LAYERS):
        q, k, *others = sizes.layer(number)
        names = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
        weights = with_pairs_interleaved(q), with_pairs_interleaved(k), *others
        matrices |= {f"blk.{number}.{name}": weight for name, weight in zip(names, weights, strict=True)}
        norms += [f"blk.{number}.attn_norm", f"blk.{number}.ffn_norm"]
    for name, weight in matrices.items():
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(weight, kind), raw_dtype=kind)
    for name in norms:
        writer.add_tensor(f"{name}.weight", numpy.ones(sizes.WIDTH, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@functools.cache
def model_in(precision: str) -> Any:
    options = llama_cpp.llama_model_default_params()
    options.use_mmap = False  # So that its weights get huge pages, as the others' do.
    with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
        write_model(file.name, precision)
        return llama_cpp.llama_model_load_from_file(file.name.encode(), options)


def prepare(mode: str, threads: int, name: str, sizes: list[int]) -> Run:
    (formula, precision), (length,) = split_precision(name), sizes
    options = llama_cpp.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = length + 1, threads, threads
    options.flash_attn_type = int(mode == "flash")
    if precision == "float":
        options.type_k = options.type_v = int(gguf.GGMLQuantizationType.F32)
    context = llama_cpp.llama_init_from_model(model_in(precision), options)
    cache = llama_cpp.llama_get_memory(context)

    def decode(first: int, tokens: Any) -> None:
        llama_cpp.llama_memory_seq_rm(cache, 0, first, -1)
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, len(tokens))) != 0:
            raise RuntimeError("llama.cpp could not decode")

    step = functools.partial(decode, 0, (ctypes.c_int32 * length)(*range(length)))
    if formula.endswith("token"):
        step()
        step = functools.partial(decode, length, (ctypes.c_int32 * 1)(length))

    def result() -> numpy.ndarray:
        step()
        return numpy.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (SmolLm2.VOCABULARY,))

    return Run(step, result)


if __name__ == "__main__":
    if llama_cpp:
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
    serve(Peer(describe, prepare))
