"""Non-maximum suppression: three hand-written kernels, each with a NumPy reference.

`nms_select` suppresses within each class, `nms_limit` keeps each image's best, and `nms_pack`
writes the rows. How many there are depends on the data, so the result is padded and counted.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib import resources
from string import Template

import numpy as np

from fusescope.errors import LimitError, ShapeError
from fusescope.frontends.models import Bounded
from fusescope.ir.builder import Builder
from fusescope.ir.calls import WrittenKernel
from fusescope.ir.dtypes import FLOAT32, INT32, Array, DType, Shape
from fusescope.ir.graph import Node

THREADS = 128
MOST_SCORES = 2**31 // 8
"""The kernels index with int, and a row of the result has six entries."""


@dataclass(frozen=True)
class Settings:
    """The constants of the three kernels."""

    images: int
    classes: int
    boxes: int
    candidates: int  # the most that one class considers
    best: int  # the most that one image keeps
    background: int
    score_threshold: np.float32
    overlap_threshold: np.float32
    eta: np.float32
    edge: np.float32  # added to a width or a height: whole pixels include both ends

    @property
    def rows(self) -> int:
        return self.images * self.best


def multiclass_nms(
    builder: Builder,
    bboxes: Node,
    scores: Node,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1,
    normalized: bool = True,
    background_label: int = 0,
) -> tuple[Bounded, Bounded, Node]:
    """Rows of (class, score, box), the index of each row's box, and each image's count."""
    if len(scores.shape) != 3 or bboxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            "It takes boxes [images, boxes, 4] and scores [images, classes, boxes], not "
            f"{list(bboxes.shape)} and {list(scores.shape)}."
        )
    if scores.size > MOST_SCORES:
        raise LimitError(f"It has more than {MOST_SCORES:,} scores. Use a smaller batch.")
    if not all(abs(each) < 1e38 for each in (score_threshold, nms_threshold, nms_eta)):
        raise ShapeError("Its thresholds must be finite. Export the model again.")
    images, classes, boxes = scores.shape
    candidates = _at_most(boxes, nms_top_k)
    settings = Settings(
        images,
        classes,
        boxes,
        candidates,
        _at_most(classes * candidates, keep_top_k),
        background_label if 0 <= background_label < classes else -1,
        *np.array([score_threshold, nms_threshold, nms_eta, not normalized], np.float32),
    )
    if not settings.rows:
        rows, index = builder.full([0, 6], 0, bboxes.dtype), builder.full([0, 1], 0, INT32)
        counts, total = builder.full([images], 0, INT32), builder.full([1], 0, INT32)
    else:
        wide = builder.cast(bboxes, FLOAT32), builder.cast(scores, FLOAT32)
        rows, index, counts, total = _launch(builder, settings, *wide)
    return Bounded(builder.cast(rows, bboxes.dtype), total), Bounded(index, total), counts


def _at_most(available: int, limit: int) -> int:
    return available if limit < 0 else min(available, limit)


def _launch(builder: Builder, settings: Settings, boxes: Node, scores: Node) -> list[Node]:
    def kernel(
        reference: Callable[..., Sequence[Array]], blocks: int, *results: tuple[Shape, DType]
    ) -> WrittenKernel:
        name = reference.__name__
        template = Template(resources.files(__package__).joinpath(f"{name}.cu").read_text())
        constants = {key: _literal(value) for key, value in asdict(settings).items()}
        return WrittenKernel(
            op=name,
            entry=name,
            source=template.substitute(constants, threads=THREADS),
            results=results,
            reference=lambda *operands: reference(settings, *operands),
            grid=(blocks, 1, 1),
            block=(THREADS, 1, 1),
            trusted=True,
        )

    lists, rows = (settings.images, settings.classes), settings.rows
    select = kernel(nms_select, math.prod(lists), ((*lists, settings.candidates), INT32))
    (kept,) = builder.call(select, [boxes, scores])
    (lengths,) = builder.call(kernel(nms_limit, math.prod(lists), (lists, INT32)), [scores, kept])
    packed = ((rows, 6), FLOAT32), ((rows, 1), INT32), (lists[:1], INT32), ((1,), INT32)
    pack = kernel(nms_pack, -(-rows // THREADS), *packed)
    return builder.call(pack, [boxes, scores, kept, lengths])


def _literal(value: int | np.float32) -> str:
    return f"{value!s}f" if isinstance(value, np.float32) else str(value)


def nms_select(settings: Settings, boxes: Array, scores: Array) -> list[Array]:
    """For each image and class, the boxes that are kept, best first and then -1."""
    kept = np.full((settings.images, settings.classes, settings.candidates), -1, np.int32)
    for image, label in np.ndindex(*kept.shape[:2]):
        if label == settings.background:
            continue
        passing = np.flatnonzero(scores[image, label] > settings.score_threshold)
        order = passing[np.argsort(-scores[image, label, passing], kind="stable")]
        chosen: list[int] = []
        threshold = settings.overlap_threshold
        for box in order[: settings.candidates]:
            if np.all(_overlaps(boxes[image, box], boxes[image, chosen], settings) <= threshold):
                chosen.append(box)
                if settings.eta < 1 and threshold > 0.5:
                    threshold *= settings.eta
        kept[image, label, : len(chosen)] = chosen
    return [kept]


def _overlaps(box: Array, others: Array, settings: Settings) -> Array:
    def area(corners: Array) -> Array:
        sides = corners[..., 2:] - corners[..., :2]
        return np.where((sides < 0).any(-1), 0, (sides + settings.edge).prod(-1))

    with np.errstate(all="ignore"):
        apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(-1)
        sides = np.fmin(box[2:], others[:, 2:]) - np.fmax(box[:2], others[:, :2])
        shared = (sides + settings.edge).prod(-1)
        return np.where(apart, 0, shared / (area(box) + area(others) - shared))


def nms_limit(settings: Settings, scores: Array, kept: Array) -> list[Array]:
    """How many of each class's boxes are among its image's best."""
    lengths = np.zeros(kept.shape[:2], np.int32)
    for image in range(settings.images):
        labels, places = np.nonzero(kept[image] >= 0)
        order = np.argsort(-scores[image, labels, kept[image, labels, places]], kind="stable")
        lengths[image] = np.bincount(labels[order[: settings.best]], minlength=settings.classes)
    return [lengths]


def nms_pack(
    settings: Settings, boxes: Array, scores: Array, kept: Array, lengths: Array
) -> list[Array]:
    images, labels, places = np.nonzero(np.arange(settings.candidates) < lengths[..., None])
    chosen, total = kept[images, labels, places], len(images)
    rows = np.full((settings.rows, 6), -1, boxes.dtype)
    rows[:total] = np.column_stack([labels, scores[images, labels, chosen], boxes[images, chosen]])
    index = np.full((settings.rows, 1), -1, np.int32)
    index[:total, 0] = images * settings.boxes + chosen
    return [rows, index, lengths.sum(axis=1, dtype=np.int32), np.array([total], np.int32)]
