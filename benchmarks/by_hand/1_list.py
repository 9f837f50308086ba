import torch

print(torch.__version__, torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu")
