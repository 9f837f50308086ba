import time

import torch

device, size = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 256)
left, right = (torch.randn(size, size, device=device, dtype=torch.float16) for _ in range(2))
started = time.perf_counter()
(left @ right).sum().item()
print("TFLOPS", 2 * size**3 / (time.perf_counter() - started) / 1e12)
