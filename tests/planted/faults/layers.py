from planted import Fault, halve_the_gradient, spoil
from rocm_matrix.probe.accuracy import DTYPES
from rocm_matrix.probe.lazy import torch


def enlarge_unless_exact(result):
    if result.dtype == torch.float64:
        return result
    return result * 1.5


FAULTS = [Fault("batchnorm", spoil("F.batch_norm", lambda result: result + 0.01))]
for dtype in DTYPES:
    FAULTS.append(Fault(f"layernorm[{dtype}]", spoil("F.layer_norm", halve_the_gradient), says="the gradient"))
    FAULTS.append(Fault(f"softmax[{dtype}]", spoil("F.softmax", lambda result: result.roll(1, 0))))
    FAULTS.append(Fault(f"layernorm[{dtype}-inference]", spoil("F.layer_norm", lambda result: result.roll(1, 0))))
    FAULTS.append(Fault(f"softmax[{dtype}-inference]", spoil("F.softmax", lambda result: result.roll(1, 0))))
    FAULTS.append(Fault(f"reduce[{dtype}]", spoil("torch.Tensor.argmax", lambda places: places * 0), says="argmax"))
for dtype in ("float16", "bfloat16"):
    FAULTS.append(Fault(f"autocast[{dtype}]", spoil("F.linear", enlarge_unless_exact)))
