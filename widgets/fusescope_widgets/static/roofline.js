// The roofline of the GPU target. Estimates are hollow, and measurements on a GPU are solid.

import { h } from "./dom.js";
import { amount, size } from "./format.js";

const PLOT = { width: 400, height: 210, left: 44, right: 12, top: 12, bottom: 32 };
const LABEL_ROOM = 16; // pixels

// `kernels` have `name`, `bytes`, `flops` and `estimated_ms`, and perhaps `measured_ms`.
export function roofline(roofs, kernels) {
  const points = kernels.filter((each) => each.flops > 0 && each.bytes > 0);
  const rate = (kernel, ms) => (kernel.flops / ms) * 1e3;
  const peak = Math.max(...roofs.peaks.map(([, flops]) => flops));
  const intensities = [
    0.1,
    (10 * peak) / roofs.bandwidth,
    ...points.map((each) => each.flops / each.bytes),
  ];
  const rates = [
    peak * 2,
    ...points.flatMap((each) =>
      [each.estimated_ms, each.measured_ms].filter(Boolean).map((ms) => rate(each, ms)),
    ),
  ];
  const x = logScale(intensities, PLOT.left, PLOT.width - PLOT.right);
  const y = logScale([...rates, x.least * roofs.bandwidth], PLOT.height - PLOT.bottom, PLOT.top);
  const text = (at, content, anchor = "middle") =>
    h("text", { x: at[0], y: at[1], "text-anchor": anchor }, content);
  const roof = ([name, flops]) => [
    h("path.fs-roof", {
      d: `M${x(x.least)},${y(x.least * roofs.bandwidth)}L${x(flops / roofs.bandwidth)},${y(flops)}H${x(x.most)}`,
    }),
    text([x(x.most) - 2, y(flops) - 4], `${name} ${amount(flops)}flop/s`, "end"),
  ];
  const mark = (kernel, kind, ms) =>
    ms &&
    h(
      `circle.fs-${kind}`,
      { cx: x(kernel.flops / kernel.bytes), cy: y(rate(kernel, ms)), r: 4 },
      h("title", {}, `${kernel.name}, ${kind}: ${amount(rate(kernel, ms))}flop/s`),
    );
  const place = (kernel) => [
    x(kernel.flops / kernel.bytes) + 6,
    y(rate(kernel, kernel.estimated_ms)) + 12,
  ];
  const near = (a, b) => a !== b && Math.abs(place(a)[1] - place(b)[1]) < LABEL_ROOM;
  const standsAlone = (kernel) => !points.some((other) => near(kernel, other));
  const label = (kernel) => text(place(kernel), kernel.name, "start");
  return h(
    "svg.fs-roofline",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": "Roofline" },
    x.ticks.map((tick) => [
      h("line", { x1: x(tick), x2: x(tick), y1: y(y.least), y2: y(y.most) }),
      text([x(tick), y(y.least) + 13], amount(tick)),
    ]),
    y.ticks.map((tick) => [
      h("line", { x1: x(x.least), x2: x(x.most), y1: y(tick), y2: y(tick) }),
      text([PLOT.left - 5, y(tick) + 3], amount(tick), "end"),
    ]),
    text(
      [(PLOT.left + PLOT.width) / 2, PLOT.height - 3],
      `flop/s against flops per byte; memory peaks at ${size(roofs.bandwidth)}/s`,
    ),
    roofs.peaks.map(roof),
    points.map((each) => [
      mark(each, "estimated", each.estimated_ms),
      mark(each, "measured", each.measured_ms),
      standsAlone(each) && label(each),
    ]),
  );
}

// Maps whole decades around `values` to pixels.
function logScale(values, from, to) {
  const logs = values.map(Math.log10);
  const [low, high] = [Math.floor(Math.min(...logs)), Math.ceil(Math.max(...logs))];
  const scale = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  const decades = Array.from({ length: high - low + 1 }, (_, k) => 10 ** (low + k));
  const ticks = decades.filter((_, k) => k % Math.ceil(decades.length / 7) === 0);
  return Object.assign(scale, { least: 10 ** low, most: 10 ** high, ticks });
}
