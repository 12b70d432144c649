"""Changes, for a while, settings that all of PyTorch shares. One thread does so at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch.autograd import grad_mode
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusescope.frontends.torch import private

_lock = threading.RLock()


@contextmanager
def _switched_off(get: Callable[[], bool], put: Callable[[bool], None]) -> Iterator[None]:
    """A backend's own `flags()` would also read its TF32 settings, which fails if they differ."""
    with _lock:
        before = get()
        put(False)
        try:
            yield
        finally:
            put(before)


def without_cudnn() -> AbstractContextManager[None]:
    return _switched_off(*private.CUDNN_SWITCH)


@contextmanager
def plain_ops() -> Iterator[None]:
    """Makes PyTorch spell attention and recurrence as matmuls, not as one backend's kernels."""
    with (
        without_cudnn(),
        _switched_off(*private.MKLDNN_SWITCH),
        sdpa_kernel(SDPBackend.MATH),
    ):
        yield


def composites_for(has_sizes: bool) -> AbstractContextManager[object]:
    """Some of PyTorch's composite ops take run-time sizes only in their Python versions."""
    return private.python_composites() if has_sizes else nullcontext()


@contextmanager
def for_tracing() -> Iterator[None]:
    with (
        plain_ops(),
        # Autocast would keep a stand-in for each weight that it casts, and give it to eager code.
        _switched_off(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
        _switched_off(*private.VALIDATION_SWITCH),  # a distribution would read its values
        grad_mode.set_multithreading_enabled(False),  # the backward pass keeps our stack
        private.replaying_views(True),  # and repeats views, not strides
        private.as_if_compiling(),
    ):
        yield
