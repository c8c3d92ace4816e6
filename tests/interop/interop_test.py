"""Exchanges tensors and files with the real NumPy, PyTorch and safetensors: python interop_test.py LIBRARY"""

import ctypes
import gc
import importlib.util
import io
import itertools
import pickle
import sys
import tempfile
import unittest
import weakref
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

NUMPY_TYPES = ["float32", "float64", "float16", "int32", "int64", "int8", "uint8", "bool"]
TORCH_TYPES = [*NUMPY_TYPES, "bfloat16"]
FLOAT8_TYPES = [f"float8_{kind}" for kind in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]]
VERSIONED, PLAIN = b"dltensor_versioned", b"dltensor"
USED = {VERSIONED: b"used_dltensor_versioned", PLAIN: b"used_dltensor"}

bridge = ctypes.PyDLL(sys.argv[1])
bridge.bytes_in_use.restype = ctypes.c_size_t
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object


class SinterError(Exception):
    pass


def call(name, *arguments):
    function = getattr(bridge, name)
    function.restype = ctypes.c_char_p
    if error := function(*(str(a).encode() if isinstance(a, str | Path) else a for a in arguments)):
        raise SinterError(error.decode())


def take(array, kind=VERSIONED):
    """The managed tensor of an array, which the caller now owns."""
    capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0) if kind == VERSIONED else None))
    pointer = python.PyCapsule_GetPointer(capsule, kind)
    python.PyCapsule_SetName(capsule, USED[kind])
    return ctypes.c_void_p(pointer)


class Result:
    """The tensor that a function of the bridge gives, for one call of from_dlpack."""

    def __init__(self, name, *arguments, kind=VERSIONED):
        self.pointer, self.kind = ctypes.c_void_p(), kind
        call(name, *arguments, ctypes.byref(self.pointer))

    def __dlpack__(self, **_):
        return python.PyCapsule_New(self.pointer, self.kind, None)

    def __dlpack_device__(self):
        return 1, 0


def matrix(dtype):
    return (np.random.default_rng(0).random((4, 6)) * (100 if dtype != "bool" else 2) // 0.75 * 0.75).astype(dtype)


def torch_matrix(dtype):
    return torch.from_numpy(matrix("float32" if dtype == "bfloat16" else dtype)).to(getattr(torch, dtype))


def views(array):
    return [array, array.T, array[1:, 1::2], array[:0], array[2:3]]


def assert_same(actual, expected):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


class DLPack(unittest.TestCase):
    def test_numpy_views_go_both_ways_without_a_copy(self):
        for dtype in NUMPY_TYPES:
            whole = matrix(dtype)
            for array in [*views(whole), whole[::-1, ::-2], np.broadcast_to(whole[0], (3, 6))]:
                back = np.from_dlpack(Result("transpose_matrix", dtype, take(array)))
                assert_same(back, array.T)
                self.assertEqual(back.flags.writeable, array.flags.writeable)
                if array.size:
                    self.assertEqual(back.ctypes.data, array.ctypes.data)

    def test_torch_views_go_both_ways_without_a_copy(self):
        for dtype in TORCH_TYPES:
            whole = torch_matrix(dtype)
            for tensor in [*views(whole), whole[0].expand(3, 6)]:
                back = torch.from_dlpack(Result("transpose_matrix", dtype, take(tensor)))
                assert_same(back, tensor.T)
                self.assertEqual(back.data_ptr(), tensor.data_ptr())

    def test_scalars_and_the_plain_struct(self):
        for library, array in [(np, matrix("float32")), (torch, torch_matrix("float32"))]:
            assert_same(library.from_dlpack(Result("transpose_plain_matrix", take(array, PLAIN), kind=PLAIN)), array.T)
            self.assertEqual(library.from_dlpack(Result("double_scalar", take(array[1, 2, ...]))), 2 * array[1, 2])

    def test_writes_reach_the_producer(self):
        for array in [matrix("float32"), torch_matrix("float32")]:
            expected = array * 1
            expected[1:, ::2] += 1
            call("add_one_in_place", take(array[1:, ::2]))
            assert_same(array, expected)

    def test_a_read_only_array_is_not_written(self):
        array = matrix("float32")
        array.flags.writeable = False
        with self.assertRaisesRegex(SinterError, "const memory"):
            call("add_one_in_place", take(array))
        assert_same(array, matrix("float32"))

    def test_each_side_keeps_the_other_alive_and_no_longer(self):
        for library in [np, torch]:
            array = matrix("float32")
            alive = weakref.ref(array)
            back = library.from_dlpack(Result("transpose_matrix", "float32", take(array)))
            before = bridge.bytes_in_use()
            ours = library.from_dlpack(Result("double_scalar", take(array[0, 0, ...])))
            del array
            gc.collect()
            self.assertIsNotNone(alive())
            self.assertGreater(bridge.bytes_in_use(), before)
            del back, ours
            self.assertIsNone(alive())
            self.assertEqual(bridge.bytes_in_use(), before)

    def test_a_refused_array_is_released(self):
        array = matrix("complex64")
        alive = weakref.ref(array)
        with self.assertRaisesRegex(SinterError, "holds complex64, not float32"):
            call("add_one_in_place", take(array))
        del array
        self.assertIsNone(alive())


class Files(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "größe 数据"

    def write_npy(self, array, version=None):
        with self.path.open("wb") as file:
            np.lib.format.write_array(file, array, version)

    def load_npy(self, dtype, convert=False):
        return np.from_dlpack(Result("load_npy_matrix", dtype, self.path, convert))

    def load_safetensors(self, dtype, name, convert=False):
        return torch.from_dlpack(Result("load_safetensors_matrix", dtype, self.path, name, convert))

    def test_npy_from_numpy(self):
        for dtype, order, version in itertools.product(NUMPY_TYPES, "<>", [(1, 0), (2, 0), (3, 0)]):
            for array in views(matrix(dtype)):
                self.write_npy(array.astype(array.dtype.newbyteorder(order)), version)
                assert_same(self.load_npy(dtype), array)

    def test_npy_is_written_byte_for_byte_as_numpy_writes_it(self):
        for dtype in NUMPY_TYPES:
            for array in [*views(matrix(dtype)), matrix(dtype)[::-1, ::-2]]:
                call("save_npy_matrix", dtype, self.path, take(array))
                expected = io.BytesIO()
                np.save(expected, np.ascontiguousarray(array))
                self.assertEqual(self.path.read_bytes(), expected.getvalue())

    def test_every_numpy_number_converts_as_astype_does(self):
        codes = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
        for code, order, dtype in itertools.product(codes, "<>", NUMPY_TYPES):
            array = matrix(np.dtype(code).newbyteorder(order)).T
            self.write_npy(array)
            if dtype.startswith("float") or np.array_equal(array.astype(dtype), array):
                assert_same(self.load_npy(dtype, convert=True), array.astype(dtype))
            else:
                self.assertRaisesRegex(SinterError, "cannot hold exactly", self.load_npy, dtype, convert=True)

    def test_safetensors_go_both_ways(self):
        tensors = {f'"{dtype}"\n\\é😀': torch_matrix(dtype)[:3, :5].contiguous() for dtype in TORCH_TYPES}
        tensors["empty"] = torch.zeros(0, 3)
        metadata = {"format": "pt", "naïve\t": '"quoted"'}
        safetensors.torch.save_file(tensors, self.path, metadata)
        types = {name: str(tensors[name].dtype).removeprefix("torch.") for name in sorted(tensors)}
        for name, dtype in types.items():
            assert_same(self.load_safetensors(dtype, name), tensors[name])

        listed = (ctypes.c_char_p * len(types))(*(dtype.encode() for dtype in types.values()))
        call("transpose_safetensors", self.path, self.folder / "ours", listed)
        with safetensors.safe_open(self.folder / "ours", "pt") as file:
            self.assertEqual(file.metadata(), metadata)
            self.assertEqual(sorted(file.keys()), list(types))
            for name, tensor in tensors.items():
                assert_same(file.get_tensor(name), tensor.T)

    def test_safetensors_floats_convert_as_torch_does(self):
        floats = ["float16", "bfloat16", "float32", "float64"]
        every_half = torch.arange(-(2**15), 2**15).to(torch.int16).reshape(256, 256)
        random = torch.randn(256, 256, generator=torch.Generator().manual_seed(0)) * 30000
        tensors = {name: every_half.view(getattr(torch, name)).clone() for name in floats[:2]} | {"float32": random}
        safetensors.torch.save_file(tensors, self.path)
        for (name, tensor), dtype in itertools.product(tensors.items(), floats):
            assert_same(self.load_safetensors(dtype, name, convert=True), tensor.to(getattr(torch, dtype)))

    def test_every_8_bit_float_converts_as_torch_does(self):
        codes = torch.arange(256).to(torch.uint8).reshape(16, 16)
        tensors = {name: codes.view(getattr(torch, name)).clone() for name in FLOAT8_TYPES}
        safetensors.torch.save_file(tensors, self.path)
        for (name, tensor), dtype in itertools.product(tensors.items(), ["float16", "bfloat16", "float32", "float64"]):
            ours, expected = self.load_safetensors(dtype, name, convert=True), tensor.to(getattr(torch, dtype))
            assert_same(ours, expected)
            assert_same(ours[ours == 0].signbit(), expected[ours == 0].signbit())

    def test_real_files_of_other_kinds_are_named(self):
        array, state = matrix("float32"), {"x": torch_matrix("float32")}
        for write, phrase in [
            (lambda file: np.savez(file, array), r"\.npz"),
            (lambda file: np.savez_compressed(file, array), r"\.npz"),
            (lambda file: np.savetxt(file, array, delimiter=","), "is text"),
            (lambda file: pickle.dump(array, file), "pickle"),
            (lambda file: torch.save(state, file), "PyTorch checkpoint"),
            (lambda file: torch.save(state, file, _use_new_zipfile_serialization=False), "pickle"),
        ]:
            with self.path.open("wb") as file:
                write(file)
            self.assertRaisesRegex(SinterError, phrase, self.load_npy, "float32")
            self.assertRaisesRegex(SinterError, phrase, self.load_safetensors, "float32", "x")

        for dtype, phrase in [(object, "pickled"), (str, "strings"), ("c8", "complex"), ("f4,i4", "structured")]:
            self.write_npy(np.zeros((2, 2), dtype))
            self.assertRaisesRegex(SinterError, phrase, self.load_npy, "float32", convert=True)
        self.assertRaisesRegex(SinterError, "load_npy", self.load_safetensors, "float32", "x")
        safetensors.torch.save_file({"x": state["x"].to(torch.complex64)}, self.path)
        self.assertRaisesRegex(SinterError, "C64", self.load_safetensors, "float32", "x", convert=True)
        self.assertRaisesRegex(SinterError, "is a safetensors file", self.load_npy, "float32")


class Checkpoints(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.ours = Path(self.enterContext(tempfile.TemporaryDirectory())) / "ours"
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)).double()
        self.model[2].weight = self.model[0].weight
        self.model(torch.randn(8, 4).double())
        self.state = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def check_loads(self, path, expected, prefix="", convert=False):
        call("load_and_save_tied_model", path, prefix, convert, self.ours)
        torch.testing.assert_close(safetensors.torch.load_file(self.ours), expected, rtol=0, atol=0)

    @unittest.skipUnless(importlib.util.find_spec("huggingface_hub"), "huggingface_hub is not installed")
    def test_folders_from_huggingface_hub(self):
        save = importlib.import_module("huggingface_hub").save_torch_model
        save(self.model, self.folder)
        self.check_loads(self.folder, self.state)
        save(self.model, self.folder, max_shard_size=130)
        self.assertGreater(len(list(self.folder.glob("*.safetensors"))), 2)
        self.check_loads(self.folder, self.state)
        self.check_loads(self.folder / "model.safetensors.index.json", self.state)

    def test_wrapped_models_load_with_the_prefix_that_the_error_names(self):
        path = self.folder / "model.safetensors"
        compiled = torch.compile(self.model, backend="eager")
        for prefix, wrapped in [("_orig_mod.", compiled), ("module._orig_mod.", torch.nn.DataParallel(compiled))]:
            safetensors.torch.save_model(wrapped, path)
            self.assertRaisesRegex(SinterError, f'prefix = "{prefix}"', self.check_loads, path, self.state)
            self.check_loads(path, self.state, prefix)
        self.model[1] = torch.compile(self.model[1], backend="eager")
        safetensors.torch.save_model(self.model, path)
        self.check_loads(path, self.state)

    def test_fp8_without_a_count_of_batches(self):
        count = "1.num_batches_tracked"
        small = {name: tensor.to(torch.float8_e4m3fn) for name, tensor in self.state.items() if name != count}
        safetensors.torch.save_file(small, self.folder / "model.safetensors")
        expected = {name: tensor.double() for name, tensor in small.items()} | {count: torch.tensor(0)}
        self.check_loads(self.folder, expected, convert=True)


class Training(unittest.TestCase):
    @staticmethod
    def start(lr):
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.BatchNorm1d(4)).double()
        return model, torch.optim.AdamW(model.parameters(), lr)

    @staticmethod
    def train(model, optimizer, batch):
        for _ in range(3):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch["x"]), batch["y"]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()

    def test_a_run_with_batch_norm_passes_to_sinter_and_back(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        torch.manual_seed(0)
        batch = {"x": torch.randn(16, 3).double(), "y": torch.randn(16, 4).double()}
        model, optimizer = self.start(lr=0.05)
        self.train(model, optimizer, batch)

        state = {f"state.{name}.{k}": v for name, p in model.named_parameters() for k, v in optimizer.state[p].items()}
        state["lr"] = torch.tensor(optimizer.param_groups[0]["lr"], dtype=torch.float64)
        files = {"model": model.state_dict(), "optimizer": state, "batch": batch}
        for name, tensors in files.items():
            safetensors.torch.save_file(tensors, folder / name)
        call("continue_training", *(folder / name for name in files))

        saved = safetensors.torch.load_file(folder / "optimizer")
        resumed, resumed_optimizer = self.start(lr=saved["lr"].item())
        resumed.load_state_dict(safetensors.torch.load_file(folder / "model"))
        keys = ["step", "exp_avg", "exp_avg_sq"]
        state = {i: {k: saved[f"state.{n}.{k}"] for k in keys} for i, (n, _) in enumerate(resumed.named_parameters())}
        resumed_optimizer.load_state_dict(resumed_optimizer.state_dict() | {"state": state})
        self.train(resumed, resumed_optimizer, batch)

        self.train(model, optimizer, batch)
        self.train(model, optimizer, batch)
        torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=1e-10, atol=1e-12)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
