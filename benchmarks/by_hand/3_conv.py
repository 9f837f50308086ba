import torch

device, batch, channels, size = ("cuda", 32, 64, 64) if torch.cuda.is_available() else ("cpu", 2, 16, 32)
layer = torch.nn.Conv2d(channels, 2 * channels, 3, padding=1).to(device, torch.float16)
print("mean", layer(torch.randn(batch, channels, size, size, device=device, dtype=torch.float16)).mean().item())
