"""The devices that chains can run on, and the one refusal where there is no GPU."""

from importlib.util import find_spec
from typing import Literal, get_args

from slsweep.errors import InputError

Device = Literal["cpu", "gpu"]
DEVICES = get_args(Device)


def count_gpus() -> int:
    """Return the number of cards that this process may use. Raises InputError, naming the cause, if it has none."""
    if find_spec("numba_cuda") is None:
        raise no_gpu("slsweep's extra `gpu` is not installed; in its checkout, run pip install '.[gpu]'")
    from numba import cuda

    if not cuda.is_available():
        raise no_gpu("no NVIDIA card with a working driver was found")
    return len(cuda.gpus)


def no_gpu(cause: str) -> InputError:
    return InputError(f'device = "gpu" cannot be used: {cause}. With device = "cpu", everything runs without a card')
