"""A user's program with a second fault behind its first: python program.py HEAD_SIZE. It prints its error."""

import sys

import torch
from torch.nn import functional

torch.manual_seed(0)
numbers = torch.randint(-128, 128, (32, 32)).char()
assert torch.equal(torch._int_mm(numbers.cuda(), numbers.cuda()).cpu(), numbers.int() @ numbers.int())
tokens = torch.randn(1, 2, 16, int(sys.argv[1])).half()
with torch.inference_mode():
    got = functional.scaled_dot_product_attention(*[tokens.cuda()] * 3).cpu()
print(float((got - functional.scaled_dot_product_attention(*[tokens.double()] * 3)).abs().max()))
