"""An ordinary training loop of a small transformer. It prints its median seconds per step, after the first steps."""

import argparse
import statistics
import time

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 8192
WARM_UP_STEPS = 8
ROUNDS = 7
STEPS_PER_ROUND = 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--width", "--batch", "--length"):
        parser.add_argument(option, type=int, required=True)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    torch.manual_seed(0)
    width = options.width
    layers = [nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, width), *layers, nn.Linear(width, VOCABULARY)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    tokens = torch.randint(VOCABULARY, (options.batch, options.length), device=device)

    def train(steps):
        for _ in range(steps):
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return loss.item()

    train(WARM_UP_STEPS)
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        train(STEPS_PER_ROUND)
        seconds.append((time.perf_counter() - began) / STEPS_PER_ROUND)
    print(f"seconds per step: {statistics.median(seconds):.6f}")


if __name__ == "__main__":
    main()
