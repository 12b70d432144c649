// Numbers as people read them. A missing one is a dash.

import { h } from "./dom.js";

const figures = (value) =>
  Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });

function scaled(value, units) {
  if (value == null) return "–";
  const [scale, unit] = units.find(([least]) => Math.abs(value) >= 0.9995 * least) ?? units.at(-1);
  return `${figures(value / scale)} ${unit}`.trim();
}

export const size = (bytes) =>
  scaled(bytes, [
    [1e12, "TB"],
    [1e9, "GB"],
    [1e6, "MB"],
    [1e3, "kB"],
    [1, "B"],
  ]);
export const duration = (ms) =>
  scaled(ms, [
    [1e3, "s"],
    [1, "ms"],
    [1e-3, "µs"],
  ]);
export const amount = (count) =>
  scaled(count, [
    [1e15, "P"],
    [1e12, "T"],
    [1e9, "G"],
    [1e6, "M"],
    [1e3, "k"],
    [1, ""],
  ]);
export const whole = (count) => (count == null ? "–" : count.toLocaleString("en"));
export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
export const shareText = (part) => (part > 0 && part < 0.005 ? "<1%" : percent(part));
export const times = (ratio) => (ratio == null ? "–" : `${figures(ratio)}×`);
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const launched = (count) => `${whole(count)} ${count === 1 ? "launch" : "launches"}`;
export const geometry = (sizes) => sizes.filter((n, axis) => axis === 0 || n > 1).join("×");

// Any cell of a DataFrame.
export function cell(value) {
  if (value == null) return "–";
  if (typeof value === "boolean") return value ? "✓ yes" : "✗ no";
  if (typeof value !== "number") return typeof value === "object" ? JSON.stringify(value) : value;
  if (Number.isInteger(value)) return whole(value);
  return Math.abs(value) < 1e-3 ? value.toExponential(1) : figures(value);
}

// The change from `before`, for a figure of which less is better unless `moreIsBetter`.
export function delta(now, before, format, moreIsBetter = false) {
  if (now == null || before == null || now === before) return null;
  const verdict = now > before === moreIsBetter ? "fs-better" : "fs-worse";
  const text = `${now > before ? "+" : "−"}${format(Math.abs(now - before))}`;
  return h(`span.fs-delta.${verdict}`, { title: `${format(before)} before` }, text);
}
