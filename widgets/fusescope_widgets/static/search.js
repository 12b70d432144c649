// What a search finds, best first. Each match is a function that gives its focus.

import { callsOf } from "./calls.js";
import { h } from "./dom.js";
import { focusOnCalls, focusOnNodes } from "./focus.js";

const ROW_TEXTS = new WeakMap();

function rowTexts({ listing }) {
  if (!ROW_TEXTS.has(listing)) {
    const holder = h("code");
    holder.innerHTML = listing.rows.map(([, html]) => html).join("\n");
    ROW_TEXTS.set(listing, holder.textContent.split("\n"));
  }
  return ROW_TEXTS.get(listing);
}

// `drawn` names the nodes in the graph pane, which may be those of an earlier pass.
export function matchesOf(session, query, drawn) {
  const text = query.trim().toLowerCase();
  if (!text) return [];
  const holds = (words) => words.toLowerCase().includes(text);
  const is = (words) => words.toLowerCase() === text;
  const exists = (name) => session.nodes.get(name).kernel != null || drawn.has(name);
  const calls = callsOf(session);
  const ops = [...session.nodes.values()].filter(({ name }) => exists(name));

  const ofOp = ({ name, kernel }) => ({
    nodes: [name],
    focus: () => focusOnNodes(session, [name], kernel),
  });
  const ofCalls = (run, row) => ({
    nodes: run.flatMap((call) => call.nodes).filter(exists),
    focus: () => focusOnCalls(session, run, row),
  });
  const kernels = (test) =>
    session.program.kernels.flatMap((each, kernel) =>
      test(each) ? [{ focus: () => ({ nodes: [], kernel, whole: true }) }] : [],
    );
  const written = (test) => calls.all.filter(test).map((call) => ofCalls([call]));
  const kinds = [
    ops.filter(({ name }) => is(name)).map(ofOp),
    kernels(({ name }) => is(name)),
    written(({ op }) => holds(op)),
    ops.filter(({ name }) => holds(name)).map(ofOp),
    written(({ module, result }) => result && holds(module)),
    rowTexts(session.program)
      .flatMap((line, row) => (holds(line) ? calls.runsOf(row).map((run) => [run, row]) : []))
      .sort(([a], [b]) => a[0].order - b[0].order)
      .map(([run, row]) => ofCalls(run, row)),
    kernels(
      ({ name, title }) => (holds(name) && !is(name)) || (text.includes("+") && holds(title)),
    ),
    ops.filter(({ title }) => holds(title)).map(ofOp),
  ];

  // An op that a better kind of match has found is not offered again.
  const found = new Set();
  return kinds.flatMap((kind) => {
    const fresh = kind.filter(
      ({ nodes }) => !nodes || (nodes.length && !nodes.some((name) => found.has(name))),
    );
    for (const { nodes = [] } of fresh) for (const name of nodes) found.add(name);
    return fresh.map(({ focus }) => focus);
  });
}
