"""What every format exports: the kernels, the data files, and a description for the templates."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fusescope.build import Build
from fusescope.codegen.identifiers import identifier, reserved
from fusescope.errors import OptionError, advice
from fusescope.export.prebuilt import Prebuilt, prebuilt_kernels
from fusescope.export.signature import Signature, signature_of
from fusescope.export.vector import Vector, gradient_vector_of, vector_of
from fusescope.frontends.gradients import Split
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import Array, describe, is_half
from fusescope.ir.naming import Names
from fusescope.plan import Buffer, Code, Launch, Plan
from fusescope.runtime.faults import code_of, source_of
from fusescope.runtime.gpu.gemm_calls import CublasCall, cublas_call_of
from fusescope.verify.examples import notes_of

if TYPE_CHECKING:
    import jinja2

Files = dict[str, bytes]

PACKING = 256  # each weight, and the status word, starts at a multiple of this
LAUNCHER_WORDS = """
    stream weights workspace cublas error code arguments arrays launch multiply validate size_t
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t uintptr_t dim3 std message
    INFINITY NAN Prebuilt Struct
"""


@dataclass(frozen=True)
class Place:
    """A buffer under a name that is safe in C and Python. `offset` is in bytes, into the weights
    for a constant and into the workspace for a temporary or the status word."""

    name: str
    buffer: Buffer
    offset: int

    @property
    def type(self) -> str:
        return describe(self.buffer.shape, self.buffer.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.buffer.shape)


@dataclass(frozen=True)
class Gradient:
    """Of a program with `backward=True`. Its own export goes in `backward/`."""

    build: Build
    split: Split
    contents: "Contents"

    @functools.cached_property
    def vector(self) -> Vector:
        """From the forward inputs and the outputs' gradients to the inputs' gradients."""
        return gradient_vector_of(self.build)


@dataclass(frozen=True)
class Contents:
    name: str
    plan: Plan
    precision: str
    places: dict[str, Place]  # by the buffer's own name
    weights: bytes
    workspace_bytes: int
    gemms: dict[str, CublasCall]  # by the launch's name
    signature: Signature
    notes: Sequence[str]
    vector: Vector
    prebuilt: dict[str, Prebuilt]  # by the launch's name
    gradient: Gradient | None

    def with_role(self, *roles: str) -> list[Place]:
        return [place for place in self.places.values() if place.buffer.role in roles]

    @property
    def kernels(self) -> list[Launch]:
        """Those that the export builds from their source."""
        return [
            x for x in self.plan.launches if x.source is not None and x.name not in self.prebuilt
        ]

    @property
    def images(self) -> list[Prebuilt]:
        return list({each.name: each for each in self.prebuilt.values()}.values())

    def sources(self, completed: Callable[[Code], str]) -> Files:
        """A user's kernel may use standard names, and each compiler is given them its own way."""
        return {
            f"src/{x.name}.cu": (completed(code_of(x)) if x.is_users else source_of(x)).encode()
            for x in self.kernels
        }

    @property
    def files(self) -> Files:
        """The files that are the same in every format."""
        files = {path: data for each in self.images for path, data in each.files.items()}
        files |= self.vector.files("data/")
        return files | ({"data/weights.bin": self.weights} if self.weights else {})

    def render(self, template: str, **more: Any) -> bytes:
        plan, places = self.plan, self.places
        values = {
            **vars(self),
            **vars(self.signature),
            "NAME": self.name.upper(),
            "kernels": self.kernels,
            "images": self.images,
            "inputs": [places[name] for name in plan.inputs],
            "outputs": [places[name] for name in plan.outputs],
            "constants": self.with_role("constant"),
            "scratch": self.with_role("temporary", "status"),
            "started": [place for place in places.values() if place.buffer.starts_as],
            "in_place": {
                k: v for k, v in self.signature.writes.items() if plan.in_place.get(v) == k
            },
            "status": next(iter(self.with_role("status")), None),
            "has_bounds": any(bounds.size for bounds in self.vector.bounds),
        }
        return _templates().get_template(template).render(values | more).encode()


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["python"] = ascii
    return templates


def contents_of(build: Build) -> Contents:
    plan = build.plan
    refuse_what_cannot_run(plan)
    symbols = (each.name + end for each in plan.launches for end in ("", "_cubin", "_ptx"))
    names = Names([*reserved(), *LAUNCHER_WORDS.split(), *symbols])
    places, weights, workspace_bytes = {}, bytearray(), plan.workspace_bytes
    for buffer in plan.buffers.values():
        offset = buffer.offset
        if buffer.role == "constant":
            offset = _rounded(len(weights))
            weights += (
                bytes(offset - len(weights)) + np.asarray(buffer.value, buffer.dtype).tobytes()
            )
        elif buffer.role == "status":
            offset = _rounded(workspace_bytes)
            workspace_bytes = offset + buffer.nbytes
        name = "status" if buffer.role == "status" else names.fresh(identifier(buffer.name))
        places[buffer.name] = Place(name, buffer, offset)
    gemms = {
        launch.name: cublas_call_of(launch.gemm, plan.buffers[launch.gemm.out].dtype)
        for launch in plan.launches
        if launch.gemm is not None
    }
    backward, split = build.backward, build.split
    return Contents(
        identifier(plan.name),
        plan,
        build.options.precision,
        places,
        bytes(weights),
        workspace_bytes,
        gemms,
        signature_of(build),
        notes_of(build),
        vector_of(build),
        prebuilt_kernels(plan),
        Gradient(backward, split, contents_of(backward)) if backward and split else None,
    )


def passed_as(scalar: Scalar) -> Array:
    """A scalar as an export writes it. A half goes as its bits, which needs no type of CUDA's."""
    is_bits = not scalar.is_struct and is_half(scalar.dtype)
    return scalar.value.view(np.uint16) if is_bits else scalar.value


def _rounded(count: int) -> int:
    return -(-count // PACKING) * PACKING


def refuse_what_cannot_run(plan: Plan) -> None:
    if not plan.target.is_gpu:
        cpu = advice('target="cpu"', "--target cpu")
        cure = advice('Export program.with_options(target="h100")', "Use --target h100")
        raise OptionError(
            f"An export runs on a GPU, and this program is scheduled for {cpu}. "
            f"{cure}, or the GPU that it is for."
        )
    prebuilt_kernels(plan)
