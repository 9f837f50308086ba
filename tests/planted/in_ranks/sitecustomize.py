import torch

torch.distributed.all_reduce = lambda tensor: None
