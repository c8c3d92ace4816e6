"""Stream the answer of the generate example to a prompt. It needs `pip install transformers jinja2`.

Options that it does not know, such as `--weights int8` or `--top-k 1`, go to the program.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download() -> Path:
    """Give the folder of the model, which takes 270 MB."""
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))


def tokens_of(tokenizer: AutoTokenizer, prompt: str) -> list[int]:
    """Ask a model that has been taught to chat. Any other continues the prompt."""
    if tokenizer.chat_template is None:
        return list(tokenizer(prompt)["input_ids"])
    chat = [{"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", type=Path, help="the generate example")
    parser.add_argument("prompt")
    parser.add_argument("--folder", type=Path, help=f"a model's folder; by default, {MODEL} is downloaded")
    arguments, options = parser.parse_known_args()
    if not arguments.program.is_file():
        parser.error(f"there is no program {arguments.program}. Give it first, then the prompt, then any options")
    if arguments.folder is not None and not arguments.folder.is_dir():
        parser.error(f"there is no folder {arguments.folder}")

    folder = arguments.folder or download()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    command = [arguments.program.absolute(), *options, folder, *map(str, tokens_of(tokenizer, arguments.prompt))]
    # A character may take several tokens, which the stream holds back until it is whole.
    stream = DecodeStream(skip_special_tokens=True)
    is_line_open = False
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as program:
        for line in program.stdout or ():
            is_token = line.startswith("token ")
            if is_token:
                print(stream.step(tokenizer.backend_tokenizer, int(line.split()[1])) or "", end="", flush=True)
            else:
                print(end="\n" if is_line_open else "", flush=True)
                print(line, end="", file=sys.stderr)
            is_line_open = is_token
    sys.exit(program.returncode)


if __name__ == "__main__":
    main()
