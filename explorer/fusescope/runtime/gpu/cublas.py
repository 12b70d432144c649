"""Library launches on a GPU, through CuPy's bindings of cuBLAS."""

import itertools
import operator
from typing import Any

import numpy as np

from fusescope.errors import MissingToolError
from fusescope.ir.dtypes import accumulator_of
from fusescope.plan import Launch, Plan
from fusescope.runtime.faults import checked_gemm, kernel_error
from fusescope.runtime.gpu.gemm_calls import Operand, cublas_call_of

# CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION. Without it, partial sums may be halves.
FULL_PRECISION_SUMS = 16


def find_cublas() -> Any:
    try:
        import cupy

        return cupy.cuda.cublas
    except (ImportError, AttributeError):
        raise MissingToolError(
            'matmul="library" on a GPU needs cuBLAS. Install it with `pip install '
            "'nvidia-cublas>=13,<14'`, or nvidia-cublas-cu12 beside cupy-cuda12x, or use "
            'matmul="generated".'
        ) from None


class CublasGemm:
    """A strided batched GEMM on CuPy's current stream, on the buffers as they are."""

    def __init__(self, plan: Plan, launch: Launch, slots: dict[str, int]) -> None:
        import cupy

        gemm = checked_gemm(plan, launch)
        dtype = plan.buffers[gemm.out].dtype
        self._cublas, self._handle = find_cublas(), cupy.cuda.device.get_cublas_handle
        self._launch, self._slots, self._itemsize = launch, slots, dtype.itemsize
        self._cuda, self._result_bytes = cupy.cuda, plan.buffers[gemm.out].nbytes
        self._call = cublas_call_of(gemm, dtype)
        self._data_type = getattr(cupy.cuda.runtime, f"CUDA_R_{self._call.data_type}")
        self._compute_type = getattr(self._cublas, f"CUBLAS_COMPUTE_{self._call.compute_type}")
        self._alpha, self._beta = (np.array(value, accumulator_of(dtype)) for value in (1, 0))

    def __call__(self, table: Any) -> None:
        cublas, call = self._cublas, self._call
        if not call.k:  # empty operands may be null pointers, which cuBLAS need not take
            stream, out = self._cuda.get_current_stream(), int(table[self._slots[call.c.buffer]])
            self._cuda.runtime.memsetAsync(out, 0, self._result_bytes, stream.ptr)
            return
        try:
            handle = self._handle()
            mode = cublas.getMathMode(handle)  # the handle is the user's too
            cublas.setMathMode(handle, FULL_PRECISION_SUMS)
            try:
                for position in itertools.product(*map(range, call.loops)):
                    self._multiply(handle, table, position)
            finally:
                cublas.setMathMode(handle, mode)
        except cublas.CUBLASError as error:
            message = f'cuBLAS refused the GEMM: {error}. Use matmul="generated".'
            raise kernel_error(self._launch, message) from None

    def _multiply(self, handle: int, table: Any, position: tuple[int, ...]) -> None:
        call = self._call

        def matrices(operand: Operand) -> tuple[int, int, int, int]:
            offset = operand.offset + sum(map(operator.mul, position, operand.loop_strides))
            address = int(table[self._slots[operand.buffer]]) + offset * self._itemsize
            return address, self._data_type, operand.leading, operand.stride

        self._cublas.gemmStridedBatchedEx(
            *(handle, int(call.a.transposed), int(call.b.transposed)),
            *(call.m, call.n, call.k),
            *(self._alpha.ctypes.data, *matrices(call.a), *matrices(call.b)),
            *(self._beta.ctypes.data, *matrices(call.c)),
            *(call.count, self._compute_type, self._cublas.CUBLAS_GEMM_DEFAULT),
        )
