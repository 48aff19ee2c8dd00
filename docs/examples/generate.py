"""Continues a text with an ONNX decoder whose inputs have the names that Hugging Face exports."""

import argparse
import itertools

import numpy as np

import doppio.onnx


def generate(session, prompt):
    """Yields the likeliest next token, again and again."""
    ports = {port.name: port for port in session.get_inputs()}
    past = {
        name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for name, port in ports.items()
        if name.startswith("past_key_values")
    }
    presents = [name.replace("past_key_values", "present") for name in past]

    new = prompt
    seen = 0
    while True:
        total = seen + len(new)
        offered = {
            "input_ids": np.int64([new]),
            "position_ids": np.arange(seen, total, dtype=np.int64)[None],
            "attention_mask": np.ones((1, total), np.int64),
            **past,
        }
        feed = {name: offered[name] for name in ports}
        logits, *present = session.run(["logits", *presents], feed)

        token = int(logits[0, -1].argmax())
        yield token
        past = dict(zip(past, present))
        new = [token]
        seen = total


def codec(path):
    """The functions from a text to its tokens, and back."""
    if path is None:
        return lambda text: list(text.encode("ascii")), lambda tokens: bytes(tokens).decode()
    from tokenizers import Tokenizer  # Version 1 has another interface.

    tokenizer = Tokenizer.from_file(path)
    return lambda text: tokenizer.encode(text).ids, tokenizer.decode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument("prompt", help="the text to continue")
    parser.add_argument("--tokens", type=int, default=20, help="the most tokens to add")
    parser.add_argument("--stop", type=int, help="the token that ends a text")
    parser.add_argument("--tokenizer", help="a tokenizer.json; without it, tokens are ASCII codes")
    args = parser.parse_args()

    encode, decode = codec(args.tokenizer)
    prompt = encode(args.prompt)
    tokens = generate(doppio.onnx.InferenceSession(args.model), prompt)
    tokens = itertools.takewhile(lambda token: token != args.stop, tokens)
    print(decode([*prompt, *itertools.islice(tokens, args.tokens)]))


if __name__ == "__main__":
    main()
