// Chooses which drawing the graph pane shows: the stage, the part, and the kernel that is open.

import { costsOf } from "./costs.js";
import { button, h, icon, iconButton, region, select } from "./dom.js";
import { matchesOf } from "./search.js";

const KERNELS = -1; // the stage after all the passes

export class GraphNavigator {
  opened = false; // whether a large program shows the selected kernel's ops
  #stage = KERNELS;
  #page = 0; // of a pass's graph
  #match = 0;
  #revealed;
  #costs;
  #beside = new Set(["source", "graph", "cuda"]); // the panes before the graph had all the room

  // `onfind` takes the focus of a search's match, or null.
  constructor(session, graph, onfind) {
    Object.assign(this, { session, graph, onfind });
    this.stages = region("span.fs-group");
    this.found = h("span.fs-note", { role: "status" });
    this.search = h("input", {
      type: "search",
      placeholder: "Find an op",
      "aria-label": "Find an op",
      title: "By its name, the op that you wrote, its module's path or its source text",
      oninput: () => this.#find(0),
      onkeydown: ({ key, shiftKey }) =>
        key === "Enter" && this.#find(this.#match + (shiftKey ? -1 : 1)),
    });
    this.room = region("span.fs-group");
    this.back = button([icon("previous"), "All kernels"], () => this.#close(), {
      class: "fs-back",
      "data-id": "back",
      title: "Escape",
    });
    this.header = h("header", {}, this.back, this.stages, this.search, this.found, this.room);
    this.zoom = h(
      ".fs-zoom",
      {},
      iconButton("plus", "Zoom in", () => graph.zoom(1.25)),
      iconButton("minus", "Zoom out", () => graph.zoom(0.8)),
      iconButton("fit", "Fit the graph", () => graph.fit()),
    );
  }

  // The kernel whose box stands for this one. Of repeated layers, only the first is drawn.
  boxOf(kernel) {
    return this.back.hidden ? this.session.program.kernels[kernel]?.drawn_as : kernel;
  }

  refresh() {
    const { session, graph } = this;
    const { program, kernel, launch, panes } = session;
    const stage = program.stages[this.#stage];
    this.#page = Math.min(this.#page, (stage?.pages ?? 1) - 1);
    const page = stage ? this.#page : (launch?.page ?? 0);
    const open = !stage && program.large && (this.opened || session.step != null);
    const own = open ? session.view(`graph/${KERNELS}/0/${kernel}`) : null;
    this.back.hidden = !open || Boolean(own?.error);
    const whole = () => session.view(`graph/${stage?.same_as ?? KERNELS}/${page}/-1`);
    const isNew = graph.show(this.back.hidden ? whole() : own);
    const selected = graph.mark(
      "fs-selected",
      (item) => item.node == null && item.kernel === this.boxOf(kernel),
    );
    if (isNew || this.#revealed !== kernel) graph.reveal(selected);
    this.#revealed = kernel;
    if (program.large) this.#showCosts(isNew);
    this.stages.show([program, this.#stage, page], () => this.#controls(stage, page));
    this.room.show([panes], () => this.#roomButton());
  }

  // A closed kernel has its limiter's colour, deeper for a larger share of the time.
  #showCosts(isNew) {
    const costs = costsOf(this.session);
    if (!isNew && costs === this.#costs) return;
    this.#costs = costs;
    const { kernels } = costs.program;
    const launches = Map.groupBy(kernels.keys(), (k) => kernels[k].drawn_as);
    this.graph.tint((k) => k in kernels && costs.of(launches.get(kernels[k].drawn_as)));
  }

  #close() {
    this.opened = false;
    this.session.step = null;
    this.onfind(null);
    this.graph.element.focus({ preventScroll: true });
  }

  #roomButton() {
    const { session } = this;
    const isAlone = session.panes.size === 1;
    const toggle = () => {
      const panes = isAlone ? this.#beside : new Set(["graph"]);
      if (!isAlone) this.#beside = session.panes;
      session.set({ panes });
    };
    const label = isAlone ? "Show the other panes" : "Show only the graph";
    return iconButton(isAlone ? "narrow" : "widen", label, toggle, { "data-id": "room" });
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
    const pages = stage?.pages ?? program.pages;
    const parts = Array.from({ length: pages }, (_, k) => [k, `${k + 1}/${pages}`]);
    const turn = (chosen) => {
      this.#page = chosen;
      const kernel = program.kernels.findIndex((each) => each.page === chosen);
      session.set(stage ? {} : { kernel, step: null });
    };
    return [
      select("Stage", stages, this.#stage, choose),
      pages > 1 && select("Part of the graph", parts, page, turn),
    ];
  }

  #find(position) {
    const query = this.search.value;
    const drawn = this.graph.names();
    const matches = matchesOf(this.session, query, drawn);
    this.#match = (position + matches.length) % matches.length || 0;
    const focus = matches[this.#match]?.() ?? null;
    this.found.textContent = focus
      ? `${this.#match + 1}/${matches.length}`
      : query.trim() && "none";
    if (focus && !focus.nodes.some((name) => drawn.has(name))) this.#stage = KERNELS;
    this.onfind(focus);
  }
}
