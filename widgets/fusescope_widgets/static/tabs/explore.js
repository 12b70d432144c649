// The linked panes: source, graph, CUDA, PTX and SASS, over the stepper.
//
// A focus is what is lit: `nodes` (names), `lines` (of CUDA), and perhaps the `step` or the
// `decision` that it came from. The pointer's wins over a clicked one, which wins over the stepper's.

import { edgeCaption, nodeCaption, restingCaption, stepCaption } from "../caption.js";
import { CodePane, kernelLines } from "../code.js";
import { copyButton, h, iconButton, placeholder, region, select } from "../dom.js";
import { geometry, whole } from "../format.js";
import { GraphPane } from "../graph.js";
import { Stepper } from "../stepper.js";

const KERNELS = -1;
const ASSEMBLY = ["ptx", "sass"];

export class ExploreTab {
  #pointed = null;
  #pinned = null;
  #stage = KERNELS;
  #page = 0; // of a pass's graph
  #opened = false; // whether a large program shows the selected kernel's ops
  #lastLit = [];

  constructor(session) {
    this.session = session;
    const linked = (pane, focusOf) => ({
      onpoint: (at) => this.#point(pane, at, focusOf),
      onpick: (at) => this.#pick(pane, at == null ? null : focusOf(at)),
    });
    this.source = new CodePane("Source", linked("source", (row) => this.#ofRow(row)));
    this.cuda = new CodePane("CUDA", linked("cuda", (k) => this.#ofLines([k + 1])));
    for (const name of ASSEMBLY) {
      this[name] = new CodePane(name.toUpperCase(), linked(name, (k) => this.#ofLines(this[name].lines[k].origins)));
    }
    this.graph = new GraphPane(linked("graph", (item) => this.#ofItem(item)));
    this.stepper = new Stepper(session, () => (this.#pinned = this.#pointed = null));
    this.caption = region(".fs-caption", { "aria-live": "polite" });
    this.stages = region("span.fs-group");
    this.found = h("span.fs-note");
    this.search = h("input", {
      type: "search",
      placeholder: "Find an op",
      "aria-label": "Find an op",
      oninput: () => this.#find(0),
      onkeydown: (event) => event.key === "Enter" && this.#find(this.match + (event.shiftKey ? -1 : 1)),
    });
    this.headers = Object.fromEntries(["source", "cuda", ...ASSEMBLY].map((name) => [name, region("header")]));
    this.headers.graph = h("header", {}, this.stages, this.search, this.found);
    const zoom = h(
      ".fs-zoom",
      {},
      iconButton("plus", "Zoom in", () => this.graph.zoom(1.25)),
      iconButton("minus", "Zoom out", () => this.graph.zoom(0.8)),
      iconButton("fit", "Fit the graph", () => this.graph.fit()),
    );
    const pane = (name) => h("section.fs-pane", { "data-pane": name }, this.headers[name], this[name].element, name === "graph" && zoom);
    const column = (...names) => h(".fs-column", { "data-column": names[0] }, names.map(pane));
    this.panes = h(".fs-panes", {}, column("source", "graph"), column("cuda"), column(...ASSEMBLY));
    this.element = h(".fs-explore", {}, this.panes, h("footer", {}, this.stepper.element, this.caption));
  }

  keys = {
    ArrowRight: () => this.stepper.move(1),
    ArrowLeft: () => this.stepper.move(-1),
    " ": () => this.stepper.toggle(),
    "/": () => this.search.focus(),
    Escape: () => {
      this.stepper.pause();
      this.#pinned = this.#pointed = null;
      this.session.set({ step: null });
    },
  };

  leave() {
    this.stepper.pause();
    this.#pointed = null;
  }

  // The kernel in the code panes. Pointing at an op of another one shows that one for the moment.
  get #kernel() {
    const other = this.#pointed?.kernel;
    return this.session.views.get(`kernel/${other}`) ? other : this.session.kernel;
  }

  #steps(kernel = this.#kernel) {
    return this.session.views.get(`kernel/${kernel}`)?.steps ?? [];
  }

  refresh() {
    const { session } = this;
    if (this.program !== session.program) this.#pinned = this.#pointed = null;
    if (this.#pinned && this.#pinned.kernel !== session.kernel) this.#pinned = null;
    if (this.program === session.program && this.selected !== session.kernel) this.#opened = true;
    this.program = session.program;
    this.selected = session.kernel;
    for (const pane of this.panes.querySelectorAll(".fs-pane")) pane.hidden = !session.panes.has(pane.dataset.pane);
    this.stepper.refresh();
    this.#showSource();
    this.#showGraph();
    this.#showCode();
    this.#light();
  }

  #showSource() {
    const { nodes, program } = this.session;
    this.headers.source.show([program], () => h("h3", {}, program.listing.title));
    this.source.show(program, () => {
      const lines = program.listing.rows.map(([number, html]) => ({ number, html, nodes: [] }));
      for (const node of nodes.values()) lines[node.row]?.nodes.push(node);
      for (const line of lines.filter((each) => each.nodes.length)) {
        const dot = (node) => h("i.fs-dot", { style: `--op: ${node.colour}`, title: node.title });
        line.tag = line.nodes.slice(0, 6).map(dot);
      }
      return { lines };
    });
  }

  #showGraph() {
    const { program, kernel, step } = this.session;
    const stage = program.stages[this.#stage];
    this.#page = Math.min(this.#page, (stage?.pages ?? 1) - 1);
    const open = program.large && (this.#opened || step != null) ? kernel : -1;
    const page = Math.floor(kernel / program.page_size);
    const key = stage ? `graph/${stage.same_as}/${this.#page}/-1` : `graph/${KERNELS}/${page}/${open}`;
    let drawing = this.session.view(key);
    if (drawing?.error && open >= 0) drawing = this.session.view(`graph/${KERNELS}/${page}/-1`);
    const isNew = this.graph.show(drawing);
    const selected = this.graph.mark("fs-selected", (item) => !item.node && item.kernel === kernel);
    if (isNew || this.revealed !== kernel) this.graph.reveal(selected);
    if (isNew) this.#lastLit = [];
    this.revealed = kernel;
    this.stages.show([program, this.#stage, page], () => this.#stageControls(stage, page));
  }

  #stageControls(stage, kernelPage) {
    const { program } = this.session;
    const label = ({ name, nodes, same_as }, k) =>
      k === 0 ? `As imported (${nodes})` : `After ${name} (${same_as === k ? nodes : "no change"})`;
    const choices = [...program.stages.map((each, k) => [k, label(each, k)]), [KERNELS, "Fused graph"]];
    const pages = stage?.pages ?? Math.ceil(program.kernels.length / program.page_size);
    const turn = (page) => {
      this.#page = page;
      this.session.set(stage ? {} : { kernel: page * program.page_size, step: null });
    };
    const parts = Array.from({ length: pages }, (_, k) => [k, `${k + 1}/${pages}`]);
    return [
      select("Stage", choices, this.#stage, (chosen) => {
        this.#stage = chosen;
        this.session.redraw();
      }),
      pages > 1 && select("Part of the graph", parts, stage ? this.#page : kernelPage, turn),
    ];
  }

  #showCode() {
    const { session } = this;
    const kernel = this.#kernel;
    const launch = session.program.kernels[kernel];
    const view = launch && session.view(`kernel/${kernel}`);
    const changes = launch && session.state.before && session.view(`difference/${kernel}`);
    const title = (name, note, text) => [
      h("h3", {}, name),
      h("span.fs-note", {}, note),
      text && copyButton(`Copy the ${name}`, () => text),
    ];
    const shape = launch && !launch.library && `${launch.name}<<<${geometry(launch.grid)}, ${geometry(launch.block)}>>>`;
    this.headers.cuda.show([launch, view], () => title("CUDA", shape, view?.source));
    this.cuda.show(view ?? launch ?? "none", () =>
      view?.lines ? { lines: kernelLines(session, view), folds: view.folds } : placeholder(view, launch ? "Loading…" : ""),
    );
    const added = new Set(changes?.rows?.filter((row) => row?.[0] === "+").map((row) => row[1]));
    this.cuda.elements.forEach((line, k) => line.classList.toggle("fs-changed", added.has(k + 1)));
    for (const name of ASSEMBLY.filter((each) => launch && session.panes.has(each))) {
      const listing = view && session.view(`${name}/${kernel}`);
      const note = listing?.lines && `${whole(listing.lines.length)} lines`;
      this.headers[name].show([listing], () => title(name.toUpperCase(), note, listing?.source));
      this[name].show(listing ?? launch, () => (listing?.lines ? { lines: this.#assemblyLines(listing) } : placeholder(listing, "Compiling with NVRTC…")));
    }
  }

  #assemblyLines({ lines, origins }) {
    return lines.map((html, k) => {
      const node = origins[k].map((number) => this.cuda.lines[number - 1]?.node).find(Boolean);
      return { number: k + 1, html, origins: origins[k], colour: this.session.colour(node) };
    });
  }

  // Foci

  #ofNodes(nodes, home) {
    const here = this.#steps(this.session.kernel).some((step) => nodes.includes(step.node));
    const elsewhere = nodes.map((name) => this.session.nodes.get(name).kernel).find((k) => k != null);
    return { nodes, kernel: home ?? (here ? null : elsewhere) ?? this.session.kernel };
  }

  #ofRow(row) {
    const names = this.source.lines[row].nodes.map((node) => node.name);
    return names.length ? this.#ofNodes(names) : null;
  }

  #ofItem({ node, kernel, decision, element }) {
    if (decision) return { nodes: [decision.producer, decision.consumer], decision, element, kernel: this.session.kernel };
    return node == null ? { nodes: [], kernel, element } : this.#ofNodes([node], kernel);
  }

  // An inlined helper serves many ops, so the line that called it speaks for an instruction.
  #ofLines(numbers) {
    const stepOf = (number) => this.#steps()[this.cuda.lines[number - 1]?.step];
    const callers = numbers.filter((number) => stepOf(number) && stepOf(number).kind !== "helpers");
    const lines = callers.length ? callers : numbers;
    const step = stepOf(lines[0]);
    return step ? { nodes: step.node ? [step.node] : [], lines, step, kernel: this.#kernel } : null;
  }

  #point(pane, at, focusOf) {
    if (at === this.at && (at === null || this.#pointed?.pane === pane)) return;
    this.at = at;
    const focus = at == null || at.frame ? null : focusOf(at);
    this.#pointed = focus && { ...focus, pane };
    this.#showCode();
    this.#light();
  }

  #pick(pane, focus) {
    const { session } = this;
    if (session.verb(focus?.decision)) return session.ask("cut", { name: focus.decision.producer });
    this.stepper.pause();
    this.#pointed = null;
    this.#pinned = focus && { ...focus, pane };
    const kernel = focus?.kernel ?? session.kernel;
    if (focus && pane !== "cuda") this.#opened = true;
    session.set({ kernel, step: kernel === session.kernel ? session.step : null });
  }

  #find(position) {
    const text = this.search.value.trim().toLowerCase();
    const { nodes, program } = this.session;
    const drawn = [...nodes.values()].filter((node) => node.kernel != null || this.graph.has(node.name));
    const ops = drawn.filter((node) => node.title.toLowerCase().includes(text));
    const rank = ({ name }) => (name.toLowerCase() === text ? 0 : name.toLowerCase().includes(text) ? 1 : 2);
    const matches = ops.sort((a, b) => rank(a) - rank(b)).map((node) => () => this.#ofNodes([node.name], node.kernel));
    program.kernels.forEach(({ name }, kernel) => name.toLowerCase().includes(text) && matches.push(() => ({ nodes: [], kernel })));
    this.match = (position + matches.length) % matches.length || 0;
    this.found.textContent = !text ? "" : matches.length ? `${this.match + 1}/${matches.length}` : "none";
    const focus = text && matches.length ? matches[this.match]() : null;
    if (focus && !focus.nodes.some((name) => this.graph.has(name))) this.#stage = KERNELS;
    this.#pick("search", focus);
  }

  #light() {
    const { session } = this;
    const [kernel, steps] = [this.#kernel, this.#steps()];
    const reached = kernel === session.kernel ? session.step : null;
    const current = steps[reached];
    const stepped = current && { nodes: current.node ? [current.node] : [], lines: current.lines, step: current };
    const focus = this.#pointed ?? this.#pinned ?? stepped ?? { nodes: [] };
    const nodes = new Set(focus.nodes);
    const lines = new Set(focus.lines ?? steps.filter((step) => nodes.has(step.node)).flatMap((step) => step.lines));

    // Scrolls only for a new focus or new content, so that other redraws leave the panes alone.
    const state = [this.#pointed, this.#pinned, current, steps, this.ptx.lines, this.sass.lines];
    const isNew = state.some((each, k) => each !== this.#lastLit[k]);
    const justLeft = !this.#pointed && this.#lastLit[0] && state.slice(1, 4).every((each, k) => each === this.#lastLit[k + 1]);
    this.#lastLit = state;
    const scrolls = (pane) => isNew && !justLeft && focus.pane !== pane;

    this.source.light((line) => line.nodes.some((node) => nodes.has(node.name)), scrolls("source"));
    this.cuda.light((line) => lines.has(line.number), scrolls("cuda"));
    this.cuda.fade((line) => reached != null && line.step > reached);
    for (const name of ASSEMBLY) {
      this[name].light((line) => line.origins.some((number) => lines.has(number)), scrolls(name));
    }
    const homes = new Set(focus.nodes.map((name) => session.nodes.get(name)?.kernel));
    const closedHome = (item) => item.title && item.node == null && homes.has(item.kernel);
    const lit = this.graph.mark("fs-lit", (item) => item.element === focus.element || nodes.has(item.node) || closedHome(item));
    if (scrolls("graph")) this.graph.reveal(lit);
    const met = new Set(steps.slice(0, reached + 1).map((step) => step.node));
    const ahead = (item) => item.node != null && (item.kernel > kernel || (item.kernel === kernel && !met.has(item.node)));
    this.graph.mark("fs-future", (item) => reached != null && (item.ends ?? [item]).some(ahead));

    this.caption.show([session.program, ...state], () => {
      if (focus.decision) return edgeCaption(session, focus.decision);
      if (focus.step) return stepCaption(session, focus.step);
      return focus.nodes.length ? nodeCaption(session, focus.nodes.at(-1), steps) : restingCaption(session);
    });
  }
}
