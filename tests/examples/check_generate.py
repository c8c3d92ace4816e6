"""Compare the generate example with Hugging Face transformers. It downloads the model, so ctest does not run it.

usage: check_generate.py GENERATE [SIMULATOR]

The real model runs on Host. With the simulator, tiny ones run on Cuda, whose launches are counted from its trace.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))
import generate  # noqa: E402

TOLERANCE = 2e-4
# In nats for each token. A group's rounding errors are about 0.2% of its largest weight.
MOST_DIVERGENCE = 0.01
LAUNCHES_OF_A_LAYER = 7
PROMPT = "Why is the sky blue? Answer at length."


def run(command, folder, prompt, *options, environment=None):
    """Give the tokens, and the logits that they were drawn from."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "logits.npy")
        words = [*command, *options, "--logits", file, folder, *map(str, prompt)]
        output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
        return [int(line.split()[1]) for line in output.splitlines() if line.startswith("token ")], np.load(file)


def expected_logits(model, prompt, tokens):
    with torch.no_grad():
        return model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].numpy()


def check_greedy(name, command, folder, model, prompt, count):
    """The weights of all models here are bfloat16 numbers, so that form loses nothing."""
    for weights in ("float", "bfloat16", "int8"):
        tokens, logits = run(command, folder, prompt, "--weights", weights, "--top-k", "1", "--tokens", str(count))
        assert len(tokens) == count, tokens
        assert tokens == logits.argmax(-1).tolist()
        expected = expected_logits(model, prompt, tokens)
        if weights == "int8":
            ours, theirs = (torch.tensor(x).double().log_softmax(-1) for x in (logits, expected))
            divergence = (theirs.exp() * (theirs - ours)).sum(-1).mean().item()
            assert 0 < divergence < MOST_DIVERGENCE, divergence
            agreeing = (expected.argmax(-1) == tokens).sum()
            print(f"{name}, int8: KL divergence {divergence:.1e}; {agreeing} of {count} likeliest tokens are the same")
        else:
            np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE, equal_nan=False, strict=True)
            assert tokens == expected.argmax(-1).tolist()
            print(f"{name}, {weights}: the largest difference is {np.abs(logits - expected).max():.1e}")


def check_sampling(command, folder, prompt):
    options = ("--top-k", "8", "--top-p", "0.5", "--temperature", "2", "--tokens", "12")
    tokens, logits = run(command, folder, prompt, *options)
    likeliest, candidates = torch.tensor(logits).topk(8)
    p = (likeliest / 2).softmax(-1)
    ranks = (candidates == torch.tensor(tokens)[:, None]).nonzero()[:, 1]
    assert len(ranks) == len(tokens) and ranks.any()
    assert ((p.cumsum(-1) - p)[range(len(tokens)), ranks] < 0.5).all()
    assert run(command, folder, prompt, *options)[0] == tokens
    assert run(command, folder, prompt, *options, "--seed", "1")[0] != tokens


def save_tiny_model(folder, layers):
    torch.manual_seed(layers)
    sizes = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "max_position_embeddings": 256}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(**sizes, **heads, num_hidden_layers=layers, initializer_range=0.1, eos_token_id=None)
    model = LlamaForCausalLM(config).bfloat16()
    model.save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def kernels_of_a_token(command, folder, weights):
    """Check that each token after the first is one graph launch, and count the kernels in one."""
    trace = Path(folder, f"{weights}.trace")
    environment = {**os.environ, "GPUSIM_TRACE": str(trace), "GPUSIM_SMS": "132"}
    words = [*command, "--weights", weights, "--tokens", "4", folder, "1", "2", "3"]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, env=environment)
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    starts = [i for i, event in enumerate(events) if event["event"] == "graph"]
    assert len(starts) == 3, f"{len(starts)} graph launches for 3 tokens"
    work = [event for event in events[starts[1] + 1 : starts[2]] if event["event"] in ("kernel", "gemm", "memset")]
    assert len(work) == events[starts[1]]["nodes"], "there is work outside the graph"
    return len(work)


def check_tiny_models(command):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
        save_tiny_model(one, 1)
        model = save_tiny_model(two, 2)
        # The cache grows past the length at which two blocks share its keys.
        check_greedy("Cuda", command, two, model, list(range(125)), 8)
        check_sampling(command, two, [5, 6, 7])
        for weights in ("float", "bfloat16", "int8"):
            short, long = (kernels_of_a_token(command, folder, weights) for folder in (one, two))
            assert 0 < long - short <= LAUNCHES_OF_A_LAYER, f"{long - short} launches for a layer in {weights}"
            print(f"Cuda, {weights}: {long - short} launches for a layer, and {2 * short - long} for the rest")


def check_real_model(program):
    folder = generate.download()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = generate.tokens_of(tokenizer, PROMPT)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    check_greedy("Host", [program, "--cpu"], folder, model, prompt, 100)
    check_sampling([program, "--cpu"], folder, prompt)

    script = [sys.executable, EXAMPLES / "generate.py", program, PROMPT, "--cpu", "--top-k", "1", "--tokens", "20"]
    streamed = subprocess.run(script, check=True, capture_output=True, text=True).stdout
    expected = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=20)[0, len(prompt) :]
    assert streamed == tokenizer.decode(expected) + "\n", streamed

    too_long = subprocess.run([program, "--tokens", "8192", folder, "1"], check=False, capture_output=True, text=True)
    assert too_long.returncode == 1 and "8192 positions" in too_long.stderr


def main():
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    program, *simulator = sys.argv[1:]
    if simulator:
        check_tiny_models([*simulator, program, "--gpu"])
    check_real_model(program)


if __name__ == "__main__":
    main()
