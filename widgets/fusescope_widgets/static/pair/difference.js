// Two kernels' code side by side, or one over the other where it is narrow, with changes marked.

import { codeLine, foldedLines } from "../code.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { sideBadge } from "./figures.js";

const CONTEXT_LINES = 3;
const SHORTEST_SAME_FOLD = 6;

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

  const draw = ([a, b, isSame, ...spans]) =>
    h(
      ".fs-twin",
      { "data-same": isSame },
      [a, b].map((number, side) => (number ? line(side, number, spans[side]) : h(".fs-absent"))),
    );
  const fold = (title, rows, open = false) => {
    const changed = rows.filter((row) => !row[2]).length;
    const about = counted(rows.length, "line") + (changed ? `, ${whole(changed)} changed` : "");
    const summary = h("summary", {}, title, h("span", {}, about));
    return h("details.fs-fold", { open }, summary, rows.map(draw));
  };
  const { helpers, body } = alignment;
  const isAdvised = (row) => advice.some((own, side) => own.some(({ line }) => line === row[side]));
  const hasChanges = body.some((row) => !row[2]);
  const isNear = (k) =>
    body
      .slice(Math.max(0, k - CONTEXT_LINES), k + CONTEXT_LINES + 1)
      .some((row) => !row[2] || isAdvised(row));
  const runs = [];
  body.forEach((row, k) => {
    const shown = !hasChanges || isNear(k);
    if (runs.at(-1)?.shown !== shown) runs.push({ shown, rows: [] });
    runs.at(-1).rows.push(row);
  });
  return h(
    ".fs-code.fs-aligned",
    {},
    helpers.length > 0 && fold("Helpers", helpers, !hasChanges && helpers.some((row) => !row[2])),
    runs.map(({ shown, rows }) =>
      shown || rows.length < SHORTEST_SAME_FOLD ? rows.map(draw) : fold("The same", rows),
    ),
  );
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
