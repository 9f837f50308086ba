from planted import Fault, replace, spoil, to_nan


def nan_gradient(loss):
    loss.register_hook(to_nan)
    return loss


FAULTS = [
    Fault("train", spoil("F.cross_entropy", nan_gradient), says="NaN", label="NaN"),
    Fault("train", replace("torch.optim.Adam.step", lambda self: None), says="did not learn", label="no update"),
]
