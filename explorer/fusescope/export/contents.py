"""What every format exports: the kernels, the data files, and a description for the templates."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fusescope.build import Build
from fusescope.codegen.identifiers import TEMPLATE_VARIABLES, identifier, reserved
from fusescope.errors import OptionError, advice
from fusescope.export.cases import Case, cases_of, gradient_cases_of
from fusescope.export.formulas import PYTHON, Formulas, divides_by_a_size
from fusescope.export.prebuilt import Prebuilt, prebuilt_kernels
from fusescope.export.signature import Signature, signature_of
from fusescope.export.sizes import Sizes, sizes_of
from fusescope.export.vector import Vector
from fusescope.frontends.gradients import Split
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import Array, DType, is_half
from fusescope.ir.naming import Names
from fusescope.ir.sizes import SizeGuard, same
from fusescope.plan import Buffer, Code, Gemm, Launch, Plan
from fusescope.runtime.faults import code_of, source_of
from fusescope.runtime.gpu.gemm_calls import CublasCall, cublas_call_of

if TYPE_CHECKING:
    import jinja2

Files = dict[str, bytes]

PACKING = 256  # each weight, and the status word, starts at a multiple of this
MOST_ALONE = 4  # outputs that each get a gradient of their own
LAUNCHER_WORDS = """
    stream weights workspace cublas error code arguments arrays launch multiply validate size_t
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t uintptr_t dim3 std message
    INFINITY NAN Prebuilt Struct
"""
WORDS_FOR_SIZES = "bytes fit inverse offsets quotient slots"
MODULE_WORDS = "all max np runtime type"


@dataclass(frozen=True)
class Place:
    """A buffer under a name that is safe in C and Python. `offset` is in bytes, into the weights
    for a constant and into the workspace for a temporary or the status word. With run-time sizes
    the latter have the number of their slot there."""

    name: str
    buffer: Buffer
    offset: int
    shape: tuple[int | str, ...]

    @property
    def type(self) -> str:
        return f"{self.buffer.dtype.name}[{', '.join(map(str, self.shape))}]"

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape


@dataclass(frozen=True)
class Gradient:
    """Of a program with `backward=True`. Its own export goes in `backward/`."""

    build: Build
    split: Split
    contents: "Contents"

    @functools.cached_property
    def cases(self) -> list[Case]:
        return gradient_cases_of(self.build, self.contents.sizes)

    @functools.cached_property
    def alone(self) -> dict[int, "Gradient"]:
        """For each of a few outputs, the gradient if no other is used. Zeros in the place of the
        others' would not do, because zero times an infinite derivative is NaN."""
        split, call, found = self.split, self.build.call, dict[int, Gradient]()
        if not 1 < len(split.differentiable) <= MOST_ALONE:
            return found
        reached, saved = (
            dict(zip(split.backward.outputs, split.reached, strict=True)),
            len(split.saved),
        )
        for position, output in enumerate(split.differentiable, saved):
            args = (x if k < saved or k == position else None for k, x in enumerate(call.args))
            build = self.build.for_call(replace(call, args=tuple(args)))
            own = replace(split, reached=[reached[name] for name in build.capture.graph.outputs])
            found[output] = Gradient(build, own, contents_of(build))
        return found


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
    cases: list[Case]  # of the self-check, the example's first
    sizes: Sizes
    parameters: dict[str, str]  # that hold the sizes, by the user's names
    prebuilt: dict[str, Prebuilt]  # by the launch's name
    gradient: Gradient | None

    @property
    def vector(self) -> Vector:
        return self.cases[0].vector

    @property
    def slots(self) -> list[list[Place]]:
        """With run-time sizes, those that share each part of the workspace."""
        slots = [[self.places[name] for name in slot] for slot in self.sizes.slots]
        return slots + [[place] for place in self.with_role("status")]

    def with_role(self, *roles: str) -> list[Place]:
        return [place for place in self.places.values() if place.buffer.role in roles]

    @property
    def kernels(self) -> list[Launch]:
        """Those that the export builds from their source."""
        return [
            x for x in self.sizes.launches if x.source is not None and x.name not in self.prebuilt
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
        files |= {path: data for case in self.cases for path, data in case.files.items()}
        return files | ({"data/weights.bin": self.weights} if self.weights else {})

    def stated(self, guard: SizeGuard) -> str:
        """With its reason, on one line."""
        text = Formulas(self.parameters, PYTHON).in_words(guard)
        return f"{text} ({' '.join(guard.place.split())})" if guard.place else text

    def render(self, template: str, **more: Any) -> bytes:
        plan, places, sizes = self.plan, self.places, self.sizes
        values = {
            **vars(self),
            **vars(self.signature),
            "NAME": self.name.upper(),
            "sizes": list(self.parameters.values()),
            "guards": sizes.guards,
            "at": lambda case: ", ".join(
                f"{self.parameters[x]} = {n}" for x, n in case.sizes.items()
            ),
            "stated": self.stated,
            "words": Formulas(self.parameters, PYTHON).in_words,
            "variants": sizes.variants,
            "has_inverse": any(each.is_inverse for each in sizes.arguments),
            "has_quotient": divides_by_a_size([*sizes.formulas()]),
            "slots": self.slots,
            "vector": self.vector,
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
            "has_bounds": any(x.size for case in self.cases for x in case.vector.bounds),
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
    refuse_what_cannot_run(build.plan)
    plan = (sizes := sizes_of(build)).plan
    symbols = (each.name + end for each in sizes.launches for end in ("", "_cubin", "_ptx"))
    taken, parameters = {*reserved(), *LAUNCHER_WORDS.split(), *symbols}, dict[str, str]()
    if sizes.example:
        taken.update(WORDS_FOR_SIZES.split())
        spare = set(TEMPLATE_VARIABLES.split()) - {"status"}  # such as `batch`
        parameters = sizes.parameters(Names([*taken - spare, *MODULE_WORDS.split()]))
    names, formulas = Names([*taken, *parameters.values()]), Formulas(parameters, PYTHON)
    slots = {name: k for k, slot in enumerate(sizes.slots) for name in slot}
    places, weights, workspace_bytes = {}, bytearray(), plan.workspace_bytes
    for buffer in plan.buffers.values():
        offset = buffer.offset
        if buffer.role == "constant":
            offset = _rounded(len(weights))
            weights += (
                bytes(offset - len(weights)) + np.asarray(buffer.value, buffer.dtype).tobytes()
            )
        elif parameters:
            offset = slots.get(buffer.name, len(sizes.slots))
        elif buffer.role == "status":
            offset = _rounded(workspace_bytes)
            workspace_bytes = offset + buffer.nbytes
        name = "status" if buffer.role == "status" else names.fresh(identifier(buffer.name))
        places[buffer.name] = Place(name, buffer, offset, formulas.described(buffer.shape))
    call_of = _cublas_call_for_all_sizes if parameters else cublas_call_of
    gemms = {
        launch.name: call_of(launch.gemm, plan.buffers[launch.gemm.out].dtype)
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
        build.capture.notes,
        cases_of(build, sizes),
        sizes,
        parameters,
        prebuilt_kernels(sizes.to_compile),
        Gradient(backward, split, contents_of(backward)) if backward and split else None,
    )


def _cublas_call_for_all_sizes(gemm: Gemm, dtype: DType) -> CublasCall:
    """Which way a matrix lies must not depend on an axis that has one element in the example."""
    call, operands = cublas_call_of(gemm, dtype), {}
    for key, stack in (("a", gemm.b), ("b", gemm.a)):
        down, across = stack.strides[-2:]
        transposed = not same(across, 1)
        leading = across if transposed else down
        operands[key] = replace(getattr(call, key), transposed=transposed, leading=leading)
    return replace(call, **operands, c=replace(call.c, transposed=False, leading=gemm.n))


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
