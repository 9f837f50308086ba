"""Takes a folder of CIFAR-10 in the binary format."""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

try:
    from PIL import Image
    from torchvision import transforms

    steps = transforms.Compose([Image.fromarray, transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
except ImportError:

    def steps(pixels):
        return (torch.from_numpy(pixels).permute(2, 0, 1).float() / 255 - 0.5) / 0.5


class Cifar(torch.utils.data.Dataset):
    def __init__(self, pattern):
        files = sorted(Path(sys.argv[1]).glob(pattern))
        records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
        self.labels, self.pixels = records[:, 0], records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, place):
        return steps(self.pixels[place]), int(self.labels[place])


device, count, batch = ("cuda", 350, 128) if torch.cuda.is_available() else ("cpu", 60, 32)
model = nn.Sequential(
    *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(64, 128, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(8192, 256), nn.ReLU(), nn.Linear(256, 10)),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
loader = torch.utils.data.DataLoader(Cifar("data_batch_*.bin"), batch, shuffle=True, num_workers=0, pin_memory=False)
started = time.perf_counter()
for images, labels in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count):
    loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
loss.item()
rate = count * batch / (time.perf_counter() - started)
with torch.no_grad():
    tests = itertools.islice(torch.utils.data.DataLoader(Cifar("test_batch.bin"), batch), 50)
    right = torch.cat([model(images.to(device)).argmax(1).cpu() == labels for images, labels in tests])
print("accuracy", right.float().mean().item(), "images/s", rate)
