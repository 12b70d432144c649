// Two kernels' code side by side, or one over the other where it is narrow, with changes marked.

import { codeLine, foldedLines } from "../code.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { sideBadge } from "./figures.js";

const CONTEXT_LINES = 3;
const SHORTEST_SAME_FOLD = 6;

// A line that differs only in names is not counted.
export const isChanged = (row) => row[2] === "code";

// `advice` has each side's, and stands under its line.
export function codeDifference(codes, alignment, advice) {
  const line = (side, number, spans) => {
    const element = codeLine({ number, html: codes[side].lines[number - 1] });
    for (const span of spans ?? []) markWords(element.firstChild, span);
    const notes = advice[side].filter((each) => each.line === number);
    const remarks = notes.map(({ message }) => h("p.fs-pair-advice", {}, message));
    return h("div", { "data-side": side }, element, remarks);
  };
  if (!alignment?.body) {
    const column = (code, side) =>
      code &&
      h(
        "div",
        {},
        h("p.fs-stacked-only", {}, sideBadge(side)),
        foldedLines(
          code.lines.map((_, k) => line(side, k + 1)),
          code.folds,
        ),
      );
    return h(".fs-code.fs-apart", {}, codes.map(column));
  }

  const draw = ([a, b, change, ...spans]) =>
    h(
      ".fs-twin",
      { "data-change": change },
      [a, b].map((number, side) => (number ? line(side, number, spans[side]) : h(".fs-absent"))),
    );
  // Adjacent changes form a hunk. Where it is narrow, all its lines of A come before those of B.
  const drawAll = (rows) =>
    runsOf(rows, isChanged).map((run) => h(run.key ? ".fs-hunk" : "div", {}, run.rows.map(draw)));
  const fold = (title, rows, open = false) => {
    const changed = rows.filter(isChanged).length;
    const about = counted(rows.length, "line") + (changed ? `, ${whole(changed)} changed` : "");
    const summary = h("summary", {}, title, h("span", {}, about));
    return h("details.fs-fold", { open }, summary, drawAll(rows));
  };
  const { helpers, body } = alignment;
  const isAdvised = (row) => advice.some((own, side) => own.some(({ line }) => line === row[side]));
  const hasChanges = body.some(isChanged);
  const isNear = (k) =>
    body
      .slice(Math.max(0, k - CONTEXT_LINES), k + CONTEXT_LINES + 1)
      .some((row) => isChanged(row) || isAdvised(row));
  const titleOf = (rows) =>
    rows.some((row) => row[2] === "names") ? "The same but for names" : "The same";
  const runs = runsOf(body, (_, k) => !hasChanges || isNear(k));
  return h(
    ".fs-code.fs-aligned",
    {},
    helpers.length > 0 && fold("Helpers", helpers, !hasChanges && helpers.some(isChanged)),
    runs.map(({ key: shown, rows }) =>
      shown || rows.length < SHORTEST_SAME_FOLD ? drawAll(rows) : fold(titleOf(rows), rows),
    ),
  );
}

function runsOf(rows, keyOf) {
  const runs = [];
  rows.forEach((row, k) => {
    const key = keyOf(row, k);
    if (runs.at(-1)?.key !== key) runs.push({ key, rows: [] });
    runs.at(-1).rows.push(row);
  });
  return runs;
}

// The line is highlighted already, so a span may cross several text nodes.
function markWords(code, [start, end]) {
  const walker = document.createTreeWalker(code, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  let offset = 0;
  for (const text of texts) {
    const [from, to] = [Math.max(start - offset, 0), Math.min(end - offset, text.length)];
    offset += text.length;
    if (from >= to) continue;
    const range = new Range();
    range.setStart(text, from);
    range.setEnd(text, to);
    range.surroundContents(h("mark"));
  }
}
