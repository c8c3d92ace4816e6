"""Compare the classify example with PyTorch. It downloads the model, so ctest does not run it.

usage: check_classify.py CLASSIFY [LAUNCHER...]

With a launcher, such as `env` where there is a GPU, it checks Cuda too, on a corner of the picture.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

PREPARE = Path(__file__).parents[2] / "examples" / "classify_inputs.py"
TOLERANCE = 1e-4


def expected_logits(state, pixels):
    def convolve(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return functional.batch_norm(
            x, *(state[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        )

    x = (torch.tensor(pixels) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = functional.max_pool2d(convolve(x.permute(2, 0, 1)[None], "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in state
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        x = (convolve(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])[0]


def draw_picture(path):
    """Coloured blotches with some grain."""
    random = np.random.default_rng(0)
    blotches = Image.fromarray(random.integers(0, 224, (9, 12, 3), np.uint8)).resize((400, 300))
    Image.fromarray(np.asarray(blotches) // 8 * 7 + random.integers(0, 32, (300, 400, 3), np.uint8)).save(path)


def check(name, command, folder, pixels):
    files = [folder / file for file in ("model.safetensors", "labels.txt", "picture.npy", "logits.npy")]
    np.save(files[2], pixels)
    output = subprocess.run([*command, *files], check=True, stdout=subprocess.PIPE, text=True).stdout
    actual, expected = np.load(files[3]), expected_logits(load_file(files[0]), pixels)
    np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=TOLERANCE, equal_nan=False, strict=True)

    chances, best = expected.softmax(0).topk(5)
    labels = files[1].read_text().splitlines()
    printed = [line.split("%  ") for line in output.splitlines()[-5:]]
    np.testing.assert_equal([label for _, label in printed], [labels[number] for number in best])
    np.testing.assert_allclose([float(percent) for percent, _ in printed], 100 * chances, rtol=0, atol=0.06)
    print(f"{name}, {pixels.shape}: the largest difference is {np.abs(actual - expected.numpy()).max():.1e}")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    classify, *launcher = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        draw_picture(folder / "picture.png")
        subprocess.run([sys.executable, PREPARE, folder, folder / "picture.png"], check=True)
        pixels = np.load(folder / "picture.npy")
        check("Host", [classify, "--cpu"], folder, pixels)
        if launcher:
            check("Cuda", [*launcher, classify, "--gpu"], folder, pixels[:32, :27].copy())


if __name__ == "__main__":
    main()
