// Chooses which drawing the graph pane shows: the stage, the part, and the kernel that is open.

import { h, iconButton, region, select } from "./dom.js";
import { focusOnNodes } from "./focus.js";

const KERNELS = -1; // the stage after all the passes

export class GraphNavigator {
  opened = false; // whether a large program shows the selected kernel's ops
  #stage = KERNELS;
  #page = 0; // of a pass's graph
  #match = 0;
  #revealed;

  // `onfind` takes the focus of a search's match, or null.
  constructor(session, graph, onfind) {
    Object.assign(this, { session, graph, onfind });
    this.stages = region("span.fs-group");
    this.found = h("span.fs-note", { role: "status" });
    this.search = h("input", {
      type: "search",
      placeholder: "Find an op",
      "aria-label": "Find an op",
      oninput: () => this.#find(0),
      onkeydown: ({ key, shiftKey }) =>
        key === "Enter" && this.#find(this.#match + (shiftKey ? -1 : 1)),
    });
    this.header = h("header", {}, this.stages, this.search, this.found);
    this.zoom = h(
      ".fs-zoom",
      {},
      iconButton("plus", "Zoom in", () => graph.zoom(1.25)),
      iconButton("minus", "Zoom out", () => graph.zoom(0.8)),
      iconButton("fit", "Fit the graph", () => graph.fit()),
    );
  }

  refresh() {
    const { session, graph } = this;
    const { program, kernel } = session;
    const stage = program.stages[this.#stage];
    this.#page = Math.min(this.#page, (stage?.pages ?? 1) - 1);
    const page = stage ? this.#page : Math.floor(kernel / program.page_size);
    const sheet = (open) => session.view(`graph/${stage?.same_as ?? KERNELS}/${page}/${open}`);
    const open = !stage && program.large && (this.opened || session.step != null);
    const isNew = graph.show(open && !sheet(kernel)?.error ? sheet(kernel) : sheet(-1));
    const selected = graph.mark(
      "fs-selected",
      (item) => item.node == null && item.kernel === kernel,
    );
    if (isNew || this.#revealed !== kernel) graph.reveal(selected);
    this.#revealed = kernel;
    this.stages.show([program, this.#stage, page], () => this.#controls(stage, page));
  }

  #controls(stage, page) {
    const { session } = this;
    const { program } = session;
    const label = ({ name, nodes, same_as }, k) =>
      k === 0 ? `As imported (${nodes})` : `After ${name} (${same_as === k ? nodes : "no change"})`;
    const stages = [
      ...program.stages.map((each, k) => [k, label(each, k)]),
      [KERNELS, "Fused graph"],
    ];
    const choose = (chosen) => {
      this.#stage = chosen;
      session.redraw();
    };
    const pages = stage?.pages ?? Math.ceil(program.kernels.length / program.page_size);
    const parts = Array.from({ length: pages }, (_, k) => [k, `${k + 1}/${pages}`]);
    const turn = (chosen) => {
      this.#page = chosen;
      session.set(stage ? {} : { kernel: chosen * program.page_size, step: null });
    };
    return [
      select("Stage", stages, this.#stage, choose),
      pages > 1 && select("Part of the graph", parts, page, turn),
    ];
  }

  // Names that are the text come first, then names that hold it, then the ops that use those.
  #find(position) {
    const { session, graph } = this;
    const text = this.search.value.trim().toLowerCase();
    const holds = (words) => text && words.toLowerCase().includes(text);
    const rank = ({ name }) => (name.toLowerCase() === text ? 0 : holds(name) ? 1 : 2);
    const drawn = graph.names();
    const ops = [...session.nodes.values()].filter(
      (op) => holds(op.title) && (op.kernel != null || drawn.has(op.name)),
    );
    const kernels = session.program.kernels.map(({ name }, kernel) => ({ name, kernel }));
    const matches = [...ops, ...kernels.filter(({ name }) => holds(name))].sort(
      (a, b) => rank(a) - rank(b),
    );
    this.#match = (position + matches.length) % matches.length || 0;
    const match = matches[this.#match];
    this.found.textContent = match ? `${this.#match + 1}/${matches.length}` : text && "none";
    if (match && !drawn.has(match.name)) this.#stage = KERNELS;
    this.onfind(
      match ? focusOnNodes(session, match.title ? [match.name] : [], match.kernel) : null,
    );
  }
}
