"""An ordinary training loop of a small transformer. It runs for some time, and prints how many steps it has made."""

import argparse
import random
import time

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 8192
STEPS_PER_ROUND = 4
SECONDS_BETWEEN_LINES = 5


def plant_rare_fault(rate, device):
    """Make this share of the matrix products lose one tile of 16 by 16 elements."""
    chance = random.Random()

    def sometimes_wrong(operator):
        def kernel(*arguments, **options):
            left, right = arguments[-2:]
            result = operator.out(*arguments, **options, out=left.new_empty(len(left), right.shape[1]))
            if result.dtype != torch.float64 and chance.random() < rate:
                row, column = (chance.randrange(0, size, 16) for size in result.shape)
                result[row : row + 16, column : column + 16] = 0
            return result

        return kernel

    library = torch.library.Library("aten", "IMPL")
    for name in ("mm", "addmm"):
        library.impl(name, sometimes_wrong(getattr(torch.ops.aten, name)), device.upper())
    return library


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--width", "--batch", "--length", "--seconds"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("--fault-rate", type=float, help="the share of products that are to be wrong")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.fault_rate:
        torch.planted_library = plant_rare_fault(options.fault_rate, device)

    torch.manual_seed(0)
    width = options.width
    layers = [nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, width), *layers, nn.Linear(width, VOCABULARY)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def train(steps):
        for _ in range(steps):
            tokens = torch.randint(VOCABULARY, (options.batch, options.length), device=device)
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = functional.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(-1, 1).flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return loss.item()

    began = time.perf_counter()
    steps = 0
    printed = 0
    while printed < options.seconds:
        train(STEPS_PER_ROUND)
        steps += STEPS_PER_ROUND
        seconds = time.perf_counter() - began
        if seconds >= min(printed + SECONDS_BETWEEN_LINES, options.seconds):
            print(f"{steps} steps in {seconds:.2f} s", flush=True)
            printed = seconds


if __name__ == "__main__":
    main()
