"""Compare the embed example with Hugging Face transformers. It downloads the model, so ctest does not run it.

usage: check_embed.py EMBED [LAUNCHER...]

With a launcher, such as `env` where there is a GPU, it checks Cuda too.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PREPARE = Path(__file__).parents[2] / "examples" / "embed_inputs.py"
TOLERANCE = 1e-4

SHORT = ["The kettle boils.", "Water is heating up on the stove."]
MIXED = [
    *SHORT,
    "Yes",
    "",
    "Where is the nearest station?",
    "How do I get to the trains from here?",
    "The compiler rejected the template, and its message ran to four hundred lines.",
    "A heron stood in the shallows all afternoon without catching anything.",
    "Invoice 20417 for $1,250.75 was paid on 3 March.",
    "Crème brûlée, jalapeños and smørrebrød were all on the menu.",
    "東京 is written with two characters.",
    "STOP!!!",
    "She tuned the cello, played two scales, frowned, and tuned it again.",
    "Dichlorodiphenyltrichloroethane hardly dissolves in water.",
    "it rained",
    "Nobody knew who had left the gate open, but by morning the sheep were grazing on the cricket pitch.",
    "for (int i = 0; i < n; ++i) total += x[i];",
    "Prices rose more slowly than wages for the third year running.",
    "Fold the egg whites into the batter gently, so that the air stays in.",
    "The ferry leaves at dawn and calls at each of the five islands in turn, unloading post, flour and fuel, and if "
    "the wind stays below a gale it is back in the harbour before dark, where the crew scrub the deck, count the "
    "takings and argue about whose turn it is to cook.",
]


def expected_embeddings(model, sentences):
    tokens = AutoTokenizer.from_pretrained(MODEL)(sentences, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = model(**tokens).last_hidden_state
    mask = tokens["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1)).numpy()


def check(model, name, command, sentences):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, PREPARE, folder, *sentences], check=True)
        files = [Path(folder, file) for file in ("model.safetensors", "ids.npy", "mask.npy", "embeddings.npy")]
        output = subprocess.run([*command, *files], check=True, stdout=subprocess.PIPE, text=True).stdout
        actual = np.load(files[-1])
    expected = expected_embeddings(model, sentences)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE, equal_nan=False, strict=True)

    rows = output.splitlines()[-len(sentences) :]
    printed = [[float(cell) for cell in row.split(":")[1].split()] for row in rows]
    np.testing.assert_allclose(printed, expected @ expected.T, rtol=0, atol=0.005 + TOLERANCE)
    print(f"{name}, {len(sentences)} sentences: the largest difference is {np.abs(actual - expected).max():.1e}")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    embed, *launcher = sys.argv[1:]
    model = AutoModel.from_pretrained(MODEL).eval()
    check(model, "Host", [embed, "--cpu"], MIXED)
    if launcher:
        check(model, "Cuda", [*launcher, embed, "--gpu"], SHORT)


if __name__ == "__main__":
    main()
