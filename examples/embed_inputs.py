"""Download all-MiniLM-L6-v2 and tokenise sentences, for the embed example. It needs `pip install transformers`."""

import argparse
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST = 256  # tokens; sentence-transformers cuts this model's input there too


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where model.safetensors, ids.npy and mask.npy go")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(arguments.sentences, padding=True, truncation=True, max_length=LONGEST, return_tensors="np")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    np.save(arguments.folder / "ids.npy", tokens["input_ids"])
    np.save(arguments.folder / "mask.npy", tokens["attention_mask"])
    shutil.copyfile(hf_hub_download(MODEL, "model.safetensors"), arguments.folder / "model.safetensors")


if __name__ == "__main__":
    main()
