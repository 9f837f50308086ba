"""Run by the ROCm-like Python: compare its kernels with the CPU's, and print the operators that torch chose as JSON."""

import copy
import json

import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

chosen = set()


class Noting(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        chosen.add(operator.overloadpacket.__name__)
        return operator(*arguments, **(options or {}))


class Attention(nn.Module):
    def forward(self, tokens):
        return functional.scaled_dot_product_attention(tokens, tokens.sin(), tokens.cos(), is_causal=True)


class Ctc(nn.Module):
    def forward(self, scores):
        return functional.ctc_loss(scores.log_softmax(-1), torch.tensor([1, 2, 3], dtype=torch.int32), [6, 6], [2, 1])


class Sparse(nn.Module):
    def forward(self, matrix):
        fixed = matrix.detach().relu()
        return torch.sparse.mm(fixed.to_sparse(), matrix) + fixed.to_sparse_csr().to_dense()


def results(layer, values, device):
    values = values.to(device, copy=True).requires_grad_()
    layer = copy.deepcopy(layer).to(device)
    output = tree_leaves(layer(values))[0]
    output.sin().sum().backward()
    assert output.device.type == device
    return [
        each.cpu() for each in (output, values.grad, *(weight.grad for weight in layer.parameters()), *layer.buffers())
    ]


torch.manual_seed(0)
CASES = [
    (nn.Conv2d(3, 4, 3), torch.randn(2, 3, 8, 8)),
    (nn.Conv2d(4, 4, 3, groups=4), torch.randn(2, 4, 8, 8)),
    (nn.ConvTranspose1d(3, 4, 3), torch.randn(2, 3, 8)),
    (nn.BatchNorm2d(3), torch.randn(2, 3, 8, 8)),
    (nn.LSTM(3, 4, 2, bidirectional=True), torch.randn(5, 2, 3)),
    (nn.GRU(3, 4, batch_first=True), torch.randn(5, 2, 3)),
    (Attention(), torch.randn(1, 2, 8, 16)),
    (Attention(), torch.randn(1, 2, 8, 16).half()),
    (Ctc(), torch.randn(6, 2, 5)),
    (Sparse(), torch.randn(5, 5)),
]
for with_miopen in (True, False):
    torch.backends.cudnn.enabled = with_miopen
    for layer, values in CASES[: None if with_miopen else 6]:
        with Noting():
            actual = results(layer, values, "cuda")
        tolerance = 1e-4 if values.dtype == torch.float32 else 1e-2
        torch.testing.assert_close(actual, results(layer, values, "cpu"), atol=tolerance, rtol=tolerance)

gpu = torch.cuda.get_device_properties(0)
print(json.dumps({"operators": sorted(chosen), "gpu": vars(gpu), "torch": torch.__version__}))
torch.ones(1, device="cuda", requires_grad=True).sum().backward()  # Ending on this once made the process abort.
