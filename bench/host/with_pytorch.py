"""Runs the cases in PyTorch for with_pytorch.cpp. The modes are eager, channels_last and compiled."""

import contextlib
import ctypes
import re
import sys
from collections.abc import Iterator

import torch
from inputs import split_precision
from pytorch_convolutions import layer_work, resnet_work
from pytorch_language import language_work
from pytorch_networks import acting_work, minilm_work, recurrent_work, training_work, two_layer_work
from pytorch_operations import attention_backward_work, attention_work, matrix_work, product_work
from pytorch_physics import physics_work
from pytorch_policy import policy_work
from pytorch_work import Work
from serving import Peer, Run, serve
from torch._inductor.cpu_vec_isa import pick_vec_isa


def work_of(mode: str, name: str, sizes: list[int]) -> Work:
    is_compiled = mode == "compiled"
    memory_format = torch.channels_last if mode == "channels_last" else torch.contiguous_format
    name, precision = split_precision(name)
    dtype = getattr(torch, precision)
    if name.startswith("SmolLM2"):
        return language_work(dtype, name.endswith("token"), *sizes)
    if name == "policy":
        return acting_work(is_compiled, *sizes)
    if name.startswith("conv"):
        return layer_work(memory_format, name, *sizes)
    if name.startswith("ResNet-18"):
        return resnet_work(memory_format, name.endswith(" step"), *sizes)
    if name == "MiniLM":
        return minilm_work(is_compiled, *sizes)
    if name.startswith(("LSTM", "GRU")):
        return recurrent_work(name, *sizes)
    if name == "physics step":
        return physics_work(is_compiled, *sizes)
    if name == "PPO update":
        return policy_work(is_compiled, *sizes)
    if name == "two-layer step":
        return two_layer_work(is_compiled, *sizes)
    if name.endswith(" step"):
        return training_work(is_compiled, name, *sizes)
    if name == "attention backward":
        return attention_backward_work(*sizes)
    if name == "attention":
        return attention_work(is_compiled, *sizes)
    return (matrix_work if len(sizes) == 2 else product_work)(is_compiled, name, dtype, *sizes)


def describe() -> str:
    vectors = pick_vec_isa()
    if not vectors:
        sys.exit("torch.compile would not vectorise here. Check that it has a C++ compiler, and finds libsleef.")
    blas = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    return (
        f"PyTorch {torch.__version__} on {blas[1] if blas else 'its own BLAS'}, eager with "
        f"{torch.backends.cpu.get_cpu_capability()} and compiled for {str(vectors).split()[0]}"
    )


def set_threads(count: int) -> None:
    torch.set_num_threads(count)
    # A preloaded OpenBLAS has threads of its own, which PyTorch does not govern.
    if set_blas_threads := getattr(ctypes.CDLL(None), "openblas_set_num_threads", None):
        set_blas_threads(count)


def prepare(mode: str, threads: int, name: str, sizes: list[int]) -> Run:
    set_threads(threads)
    work = work_of(mode, name, sizes)

    @contextlib.contextmanager
    def setting() -> Iterator[None]:
        set_threads(threads)
        with torch.set_grad_enabled(work.needs_gradients):
            yield

    return Run(work.step, lambda: work.result().detach().float().contiguous().numpy(), setting)


if __name__ == "__main__":
    serve(Peer(describe, prepare, forget_case=torch.compiler.reset))
