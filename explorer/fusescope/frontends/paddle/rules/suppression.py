"""Non-maximum suppression: three hand-written kernels, each with a NumPy reference.

`nms_select` suppresses within each class, `nms_limit` keeps each image's best, and `nms_pack`
lines them up. How many there are depends on the data, so the result is padded and counted.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

import numpy as np

from fusescope.errors import LimitError, ShapeError, SizeNeededError
from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.composites.indexing import take
from fusescope.frontends.models import Bounded
from fusescope.ir.builder import Builder
from fusescope.ir.calls import SizeArgument, WrittenKernel, operands_then_results
from fusescope.ir.dtypes import FLOAT32, INT32, Array, Shape
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic

THREADS = 128
MOST_SCORES = 2**31 // 4 - THREADS
"""The kernels index with int, and a box has four entries."""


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
    for size in filter(is_dynamic, (classes, boxes)):
        raise SizeNeededError(
            f"Its kernels are written for a number of classes and of boxes, and `{size}` is given "
            "only at run time."
        )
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
        total = builder.constant(0, INT32)
        return Bounded(rows, total), Bounded(index, total), builder.full([images], 0, INT32)

    wide_boxes, wide_scores = builder.cast(bboxes, FLOAT32), builder.cast(scores, FLOAT32)
    lists, blocks = (images, classes), images * classes
    select = _kernel(nms_select, settings, (*lists, candidates), blocks)
    (kept,) = builder.call(select, [wide_boxes, wide_scores])
    (lengths,) = builder.call(_kernel(nms_limit, settings, lists, blocks), [wide_scores, kept])
    pack = _kernel(nms_pack, settings, (settings.rows,), (settings.rows + THREADS - 1) // THREADS)
    rows, index = _rows(builder, bboxes, scores, *builder.call(pack, [kept, lengths]))
    counts = builder.reduce("sum", lengths, [1])
    total = builder.reduce("sum", counts, [0])
    return Bounded(rows, total), Bounded(index, total), counts


def _at_most(available: int, limit: int) -> int:
    return available if limit < 0 else min(available, limit)


def _kernel(
    reference: Callable[..., Array], settings: Settings, shape: Shape, blocks: int
) -> WrittenKernel:
    """The kernel is in the .cu file that has its reference's name. Each takes two arrays.

    Only `nms_pack` needs the number of images, which is a parameter if it is given at run time.
    """
    name = reference.__name__
    template = Template(Path(__file__).with_name(f"{name}.cu").read_text())
    constants = {key: _literal(value) for key, value in vars(settings).items()}
    is_open = is_dynamic(settings.images) and reference is nms_pack
    sizes = [SizeArgument("IMAGES", INT32, settings.images)] * is_open
    constants["images"] = "" if is_open else f"IMAGES = {settings.images}, "
    constants["sizes"] = ", int IMAGES" * is_open
    return WrittenKernel(
        op=name,
        entry=name,
        source=template.substitute(constants, threads=THREADS),
        parameters=(*operands_then_results(2, 1), *sizes),
        results=((shape, INT32),),
        reference=lambda *operands: [
            reference(replace(settings, images=len(operands[0])), *operands)
        ],
        grid=(blocks, 1, 1),
        block=(THREADS, 1, 1),
        trusted=True,
    )


def _rows(builder: Builder, boxes: Node, scores: Node, places: Node) -> tuple[Node, Node]:
    """Ordinary gathers fill the rows in, from each one's place among all the scores."""
    _, classes, count = scores.shape
    image = apply(builder, "floor_div", places, classes * count)
    label = apply(builder, "mod", apply(builder, "floor_div", places, count), classes)
    index = apply(
        builder, "add", apply(builder, "mul", image, count), apply(builder, "mod", places, count)
    )
    columns = [
        builder.reshape(builder.cast(label, boxes.dtype), [-1, 1]),
        take(builder, builder.reshape(builder.cast(scores, boxes.dtype), [-1, 1]), places, 0),
        take(builder, builder.reshape(boxes, [-1, 4]), index, 0),
    ]
    is_padding = builder.reshape(apply(builder, "lt", places, 0), [-1, 1])
    rows = builder.elementwise(
        "where", is_padding, builder.constant(-1, boxes.dtype), builder.concat(columns, 1)
    )
    return rows, builder.reshape(index, [-1, 1])


def _literal(value: int | np.float32) -> str:
    return f"{value!s}f" if isinstance(value, np.float32) else str(value)


def nms_select(settings: Settings, boxes: Array, scores: Array) -> Array:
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
    return kept


def _overlaps(box: Array, others: Array, settings: Settings) -> Array:
    def area(corners: Array) -> Array:
        sides = corners[..., 2:] - corners[..., :2]
        return np.where((sides < 0).any(-1), 0, (sides + settings.edge).prod(-1))

    with np.errstate(all="ignore"):
        apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(-1)
        sides = np.fmin(box[2:], others[:, 2:]) - np.fmax(box[:2], others[:, :2])
        shared = (sides + settings.edge).prod(-1)
        return np.where(apart, 0, shared / (area(box) + area(others) - shared))


def nms_limit(settings: Settings, scores: Array, kept: Array) -> Array:
    """How many of each class's boxes are among its image's best."""
    lengths = np.zeros(kept.shape[:2], np.int32)
    for image in range(settings.images):
        labels, places = np.nonzero(kept[image] >= 0)
        order = np.argsort(-scores[image, labels, kept[image, labels, places]], kind="stable")
        lengths[image] = np.bincount(labels[order[: settings.best]], minlength=settings.classes)
    return lengths


def nms_pack(settings: Settings, kept: Array, lengths: Array) -> Array:
    """For each row of the result, the place of its score in the flattened scores, or -1."""
    images, labels, ranks = np.nonzero(np.arange(settings.candidates) < lengths[..., None])
    places = np.full(settings.rows, -1, np.int32)
    lists = images * settings.classes + labels
    places[: len(lists)] = lists * settings.boxes + kept[images, labels, ranks]
    return places
