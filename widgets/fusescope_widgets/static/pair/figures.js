// The figures of both programs as tables, under headings that say what kind each figure is.

import { h, table } from "../dom.js";
import { amount, cell, duration, size, whole } from "../format.js";

// A label, a format, and whether more is better. Null is neither.
const PAIR_FIGURES = {
  estimated_ms: ["Estimated time", duration],
  median_ms: ["Measured time", duration],
  max_error: ["Largest error", cell, null],
  launches: ["Launches", whole],
  kernels: ["Distinct kernels", whole, null],
  bytes: ["Bytes moved", size],
  flops: ["Flops", amount],
  dram_bytes: ["DRAM bytes", size],
  load_requests: ["Load requests", amount],
  load_sectors: ["Load sectors", amount],
  store_requests: ["Store requests", amount],
  store_sectors: ["Store sectors", amount],
  ideal_sectors: ["Ideal sectors", amount, null],
  shared_wavefronts: ["Shared wavefronts", amount],
  ideal_shared_wavefronts: ["Ideal wavefronts", amount, null],
  instructions: ["Instructions", amount],
  active_lanes: ["Active lanes", cell, true],
};
// A ratio so near to 1 gets no colour. Times are less certain than counts.
const NEAR_ONE = { counted: 0.01, estimated: 0.05, measured: 0.05 };

export const sideBadge = (side) => h("span.fs-side", { "data-side": side }, "AB"[side]);

export const basisOf = ({ kind, basis }) => `${kind[0].toUpperCase()}${kind.slice(1)} ${basis}.`;

// `missing` takes a side, and gives what stands in for its value.
export function figureValue(figure, side, missing = () => "–") {
  const value = figure.values[side];
  if (value == null) return h("span.fs-note", {}, missing(side));
  const sign = figure.is_least[side] ? "≥ " : figure.kind === "estimated" ? "≈ " : "";
  const isDoubtful = figure.kind === "measured" && !figure.is_comparable;
  const tag = isDoubtful ? "span.fs-note" : { estimated: "i", measured: "b" }[figure.kind];
  const exact = Number.isInteger(value) ? `${whole(value)}. ` : "";
  const text = PAIR_FIGURES[figure.name][1](value);
  return h(tag ?? "span", { title: exact + basisOf(figure) }, sign, text);
}

export function figureRatio({ name, kind, ratio, values, is_comparable }) {
  if (kind === "measured" && !is_comparable) return h("span.fs-worse", {}, "unreliable");
  if (ratio == null) return null;
  if (values[0] === values[1]) return h("span.fs-note", {}, "same");
  const [, , moreIsBetter = false] = PAIR_FIGURES[name];
  const isPlain = moreIsBetter === null || Math.abs(ratio - 1) < NEAR_ONE[kind];
  const verdict = ratio > 1 === moreIsBetter ? "fs-better" : "fs-worse";
  const small = ratio < 1e-3 && ratio > 0 ? ratio.toExponential(0) : Number(ratio.toPrecision(2));
  const text = ratio < 0.1 ? small : ratio < 10 ? ratio.toFixed(2) : amount(ratio);
  return h(isPlain ? "span.fs-note" : `b.${verdict}`, {}, `${text}×`);
}

// A's bar over B's. Figures that cannot be compared get none.
export function figureBars(figure, most = Math.max(...figure.values)) {
  if (!figure.is_comparable || !(most > 0)) return null;
  const bar = (value, side) =>
    h("div", { "data-side": side, style: `width: ${(100 * value) / most}%`, hidden: !value });
  return h(".fs-twin-bars", { "data-kind": figure.kind }, figure.values.map(bar));
}

// `missing` takes a figure and a side.
export function figureTable(title, figures, missing) {
  const row = (figure) => [
    figure.label ?? PAIR_FIGURES[figure.name][0],
    ...[0, 1].map((side) => figureValue(figure, side, () => missing(figure, side))),
    [figureRatio(figure)],
  ];
  const columns = [title, ...["A", "B", "B ÷ A"].map((heading) => [heading, "fs-right"])];
  const element = table(columns, figures.map(row));
  figures.forEach((figure, k) => {
    const own = element.tBodies[0].rows[k];
    own.dataset.figure = figure.name;
    if (figure.ratio != null && figure.ratio !== 1)
      own.cells[3].append(figureBars(figure) ?? "");
  });
  for (const side of [0, 1]) element.tHead.rows[0].cells[side + 1].replaceChildren(sideBadge(side));
  element.classList.add("fs-figures");
  return element;
}

export const figuresNamed = (figures, names) =>
  names.flatMap((name) => figures.filter((figure) => figure.name === name));

export const SIMULATED_FIGURES = Object.keys(PAIR_FIGURES).slice(7);
