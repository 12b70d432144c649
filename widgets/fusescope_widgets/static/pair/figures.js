// The figures of both programs as tables, under headings that say what kind each figure is.

import { h, table } from "../dom.js";
import { amount, cell, duration, size, times, whole } from "../format.js";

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
  load_sectors: ["Load sectors", amount],
  store_sectors: ["Store sectors", amount],
  ideal_sectors: ["Ideal sectors", amount, null],
  shared_wavefronts: ["Shared wavefronts", amount],
  ideal_shared_wavefronts: ["Ideal wavefronts", amount, null],
  instructions: ["Instructions", amount],
  active_lanes: ["Active lanes", cell, true],
};
const NEAR_ONE = 0.01;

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
  const isPlain = moreIsBetter === null || Math.abs(ratio - 1) < NEAR_ONE;
  const verdict = ratio > 1 === moreIsBetter ? "fs-better" : "fs-worse";
  const text = ratio < 0.1 ? times(Number(ratio.toPrecision(2))) : null;
  const usual = ratio < 10 ? `${ratio.toFixed(2)}×` : times(ratio);
  return h(isPlain ? "span.fs-note" : `b.${verdict}`, {}, text ?? usual);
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
    PAIR_FIGURES[figure.name][0],
    ...[0, 1].map((side) => figureValue(figure, side, () => missing(figure, side))),
    [figureRatio(figure)],
  ];
  const columns = [title, ...["A", "B", "B ÷ A"].map((heading) => [heading, "fs-right"])];
  const element = table(columns, figures.map(row));
  figures.forEach((figure, k) => {
    const own = element.tBodies[0].rows[k];
    own.dataset.figure = figure.name;
    if (figure.values.every((value) => typeof value === "number"))
      own.cells[3].append(figureBars(figure) ?? "");
  });
  for (const side of [0, 1]) element.tHead.rows[0].cells[side + 1].replaceChildren(sideBadge(side));
  element.classList.add("fs-figures");
  return element;
}

// Those of these names, in the order of the table above.
export const figuresNamed = (figures, names) =>
  names.flatMap((name) => figures.filter((figure) => figure.name === name));

export const SIMULATED_FIGURES = Object.keys(PAIR_FIGURES).slice(7);
