// All that the overview says of one kernel: its rates, its source, its advice and its unfused edges.

import { callsOf } from "./calls.js";
import { codeLine } from "./code.js";
import { button, h } from "./dom.js";
import { edgeBytes, edgePlace } from "./edges.js";
import { boundBy, estimated } from "./estimate.js";
import { amount, geometry, size } from "./format.js";
import { adviceList } from "./profile.js";

const MOST_SOURCE_LINES = 4;
const MOST_EDGES = 4;

// Explore, with the kernel's heaviest op lit in every pane.
export function openKernel(session, kernel, node = session.program.kernels[kernel].heaviest[0]) {
  session.explore({ kernel, wanted: { nodes: node == null ? [] : [node], kernel } });
}

export function dossier(session, costs, profile, decisions) {
  const { kernel, launch } = session;
  const section = (title, content, link) =>
    content?.length > 0 && h("section", {}, h("header", {}, h("h4", {}, title), link), content);
  const jump = (line) => session.explore({ line, panes: new Set([...session.panes, "cuda"]) });
  const allEdges = button("All edges", () => session.set({ tab: "Fusion" }), { class: "fs-link" });
  return [
    h(
      "header",
      {},
      h("h3.fs-grow", { title: launch.title }, launch.title),
      button("Open", () => openKernel(session, kernel), { class: "fs-primary" }),
    ),
    h(".fs-kernel-place", {}, [launch.name, launch.module].filter(Boolean).join(" in ")),
    launchFacts(launch, costs.of([kernel])),
    section("Advice", profile?.advice?.length && [adviceList(profile.advice, jump)]),
    section("Source", sourceLinks(session)),
    section("Unfused edges", unfusedEdges(session, decisions?.rows ?? []), allEdges),
  ];
}

function launchFacts({ kind, library, grid, block, bytes, flops }, cost) {
  const perSecond = (count) => (count / cost.ms) * 1e3;
  const rates = cost.limiter && [
    ` That is ${size(perSecond(bytes))}/s`,
    flops > 0 && ` and ${amount(perSecond(flops))}flop/s`,
    ".",
  ];
  const shape = library ? "" : `, grid ${geometry(grid)}, block ${geometry(block)}`;
  return [
    h(
      "p",
      {},
      `A launch moves ${size(bytes)}`,
      "ms" in cost && [" in ", estimated(cost)],
      cost.limiter && `, bound by ${boundBy(cost)}`,
      ".",
      rates,
    ),
    h("p.fs-note", {}, kind[0].toUpperCase(), kind.slice(1), shape),
  ];
}

// The lines of the heaviest ops are the last to be left out.
function sourceLinks(session) {
  const { kernel, launch, program, nodes } = session;
  const calls = callsOf(session);
  const own = [...nodes.values()].filter((each) => each.kernel === kernel).map((each) => each.name);
  const rows = new Map();
  for (const name of [...launch.heaviest, ...own]) {
    const [call] = calls.ofNode(name);
    const row = call?.places[0]?.[0];
    const counts = call?.computes || launch.heaviest.includes(name);
    if (row != null && counts && !rows.has(row)) rows.set(row, [name, call.order]);
  }
  const link = ([row, [name]]) => {
    const [number, html] = program.listing.rows[row];
    const line = codeLine({ number, html: html.trimStart(), colour: session.colour(name) });
    return button(line, () => openKernel(session, kernel, name), {
      class: "fs-source-link fs-code",
      "data-id": `row ${row}`,
      title: line.textContent,
    });
  };
  const shown = [...rows].slice(0, MOST_SOURCE_LINES);
  return shown.sort(([, a], [, b]) => a[1] - b[1]).map(link);
}

function unfusedEdges(session, rows) {
  const { program, launch } = session;
  const touches = (ends) => ends.some((k) => program.kernels[k].distinct === launch.distinct);
  const edge = (decision) =>
    h(
      ".fs-edge-row",
      {},
      h("div", {}, edgePlace(session, decision, launch), h("b.fs-worse", {}, edgeBytes(decision))),
      h("p.fs-note", {}, decision.reason),
    );
  return rows
    .filter((each) => !each.fused && each.ends.some(touches))
    .slice(0, MOST_EDGES)
    .map(edge);
}
