"""Download ResNet-18 and decode a picture, for the classify example.

It needs `pip install huggingface_hub numpy pillow`.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

MODEL = "timm/resnet18.a1_in1k"
# That repository does not name ImageNet's classes. This one's config.json does.
NAMES_FROM = "microsoft/resnet-50"
# From the model's config.json: it sees the middle 95% of the shorter side, as a square of this many pixels.
SIDE, KEPT = 224, 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where model.safetensors, labels.txt and picture.npy go")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()

    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
    square = ImageOps.fit(picture, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - KEPT) / 2)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    np.save(arguments.folder / "picture.npy", np.asarray(square))

    names = json.loads(Path(hf_hub_download(NAMES_FROM, "config.json")).read_text())["id2label"]
    (arguments.folder / "labels.txt").write_text("".join(f"{names[str(i)]}\n" for i in range(len(names))))
    shutil.copyfile(hf_hub_download(MODEL, "model.safetensors"), arguments.folder / "model.safetensors")


if __name__ == "__main__":
    main()
