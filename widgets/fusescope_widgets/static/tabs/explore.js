// The linked panes: source, graph, CUDA, PTX and SASS, over the stepper.
//
// The focus under the pointer wins over one that was clicked, which wins over the stepper's.

import { callsOf } from "../calls.js";
import { captionFor } from "../caption.js";
import { CodePane, kernelLines } from "../code.js";
import { copyButton, h, placeholder, region } from "../dom.js";
import {
  focusOnItem,
  focusOnLines,
  focusOnNodes,
  focusOnRow,
  focusOnStep,
  stepOfNode,
  stepsOf,
} from "../focus.js";
import { counted, geometry } from "../format.js";
import { GraphPane } from "../graph.js";
import { HeatColumn } from "../heat.js";
import { GraphNavigator } from "../navigator.js";
import { RequestDrawer } from "../request.js";
import { variantLink } from "../sizes.js";
import { Stepper } from "../stepper.js";
import { StepList } from "../steps.js";

const ASSEMBLY = ["ptx", "sass"];
const MOST_DOTS = 6;
const SHORT_SOURCE = 12; // rows. Under a longer one the graph would have no room

export class ExploreTab {
  #pointed = null;
  #pinned = null;
  #under = null; // the line or item under the pointer
  #shown = {}; // the program and kernel of the last refresh
  #resting = []; // what the panes were last scrolled for, the pointer aside

  #keys = {
    ArrowRight: () => this.stepper.move(1),
    ArrowLeft: () => this.stepper.move(-1),
    " ": () => this.stepper.toggle(),
    "/": () => {
      this.session.set({ panes: new Set([...this.session.panes, "graph"]) });
      this.navigator.search.focus();
      this.navigator.search.select();
    },
    Escape: () => {
      this.stepper.pause();
      this.#forget();
      this.navigator.opened = false;
      this.session.set({ step: null });
    },
  };

  constructor(session) {
    this.session = session;
    const linked = (pane, focusOf) => ({
      onpoint: (at) => this.#point(pane, at, focusOf),
      onpick: (at) => this.#pick(pane, at && focusOf(at)),
    });
    const ofRow = ({ row }) => focusOnRow(session, row, this.#callBeingRead());
    const ofLine = (line) => focusOnLines(session, this.#kernel, line.origins ?? [line.number]);
    this.source = new CodePane("Source", linked("source", ofRow));
    for (const name of ["cuda", ...ASSEMBLY])
      this[name] = new CodePane(name.toUpperCase(), linked(name, ofLine));
    this.heat = new HeatColumn(session, this.cuda);
    this.drawer = new RequestDrawer(this.cuda);
    this.graph = new GraphPane(linked("graph", (item) => focusOnItem(session, item)));
    this.navigator = new GraphNavigator(session, this.graph, (focus) =>
      this.#pick("search", focus),
    );
    this.stepper = new Stepper(
      session,
      () => this.#forget(),
      () => this.#pinnedStep(),
    );
    this.caption = region(".fs-caption", { "aria-live": "polite" });

    const pane = (name) => {
      const { header, zoom } = name === "graph" ? this.navigator : this[name];
      const { element } = this[name];
      const body = name === "cuda" ? [this.heat.bar, element, this.drawer.element] : element;
      return h("section.fs-pane", { "data-pane": name }, header, body, zoom);
    };
    const column = (...names) => h(".fs-column", { "data-column": names[0] }, names.map(pane));
    this.panes = h(".fs-panes", {}, column("source", "graph"), column("cuda"), column(...ASSEMBLY));
    this.footer = h("footer", {}, this.stepper.element, this.caption);
    this.steps = new StepList(session);
    this.element = h(".fs-explore", {}, this.panes, this.footer, this.steps.element);
  }

  get keys() {
    return this.session.listsSteps ? {} : this.#keys;
  }

  leave() {
    this.stepper.pause();
    this.#forget();
    this.#resting = [];
  }

  refresh() {
    const { program, kernel, panes, listsSteps, wanted } = this.session;
    this.panes.hidden = this.footer.hidden = listsSteps;
    this.steps.element.hidden = !listsSteps;
    if (listsSteps) {
      this.leave();
      return this.steps.refresh();
    }
    if (this.#shown.program !== program) this.#carryOver();
    else if (this.#shown.kernel !== kernel) this.navigator.opened = true;
    if (this.#pinned?.kernel !== kernel) this.#pinned = null;
    this.#shown = { program, kernel };
    if (wanted) {
      this.#pinned = wanted;
      this.navigator.opened = true;
      this.session.wanted = null;
    }
    this.panes.classList.toggle(
      "fs-tall",
      program.large || program.listing.rows.length > SHORT_SOURCE,
    );
    for (const pane of this.panes.querySelectorAll(".fs-pane"))
      pane.hidden = !panes.has(pane.dataset.pane);
    this.stepper.refresh();
    this.navigator.refresh();
    this.#showSource();
    this.#showCode();
    this.#light(false);
    this.#goToLine();
  }

  // Another tab has asked for a line, which may have to wait for its kernel's text.
  #goToLine() {
    const { line } = this.session;
    if (line == null || !this.cuda.lines.length) return;
    this.session.line = null;
    this.cuda.goTo(line - 1);
  }

  // The kernel in the code panes. Pointing at an op of another one shows that one for the moment.
  get #kernel() {
    const other = this.#pointed?.kernel;
    return this.session.views.get(`kernel/${other}`) ? other : this.session.kernel;
  }

  #forget() {
    this.#pinned = this.#pointed = null;
  }

  // At other sizes the ops stay selected, though their lines may be another variant's.
  #carryOver() {
    const { session } = this;
    const { nodes = [], decision, result } = this.#pinned ?? {};
    this.#forget();
    const remain = nodes.length > 0 && nodes.every((name) => session.nodes.has(name));
    if (session.isResized && session.launch && remain && !decision)
      this.#pinned = { ...focusOnNodes(session, nodes, session.kernel), result };
  }

  #pinnedStep() {
    const steps = stepsOf(this.session, this.session.kernel);
    const { step, result, nodes = [] } = this.#pinned ?? {};
    const named = [result, ...nodes.toReversed()].filter((name) => name != null);
    const found = step ?? named.map((name) => stepOfNode(steps, name)).find(Boolean);
    return steps.includes(found) ? steps.indexOf(found) : null;
  }

  // The op that was clicked, or else the stepper's, or else the selected kernel's last.
  #callBeingRead() {
    const { session } = this;
    const calls = callsOf(session);
    const isHere = (name) => session.nodes.get(name)?.kernel === session.kernel;
    const node = this.#pinned?.nodes.at(-1) ?? stepsOf(session, session.kernel)[session.step]?.node;
    const maker = (name) => calls.ofNode(name)[0];
    return (
      this.#pinned?.call ??
      maker(node) ??
      calls.all.findLast((call) => isHere(call.result) && maker(call.result) === call) ??
      calls.all.find((call) => call.nodes.some(isHere))
    );
  }

  #showSource() {
    const { nodes, program } = this.session;
    this.source.header.show([program], () => h("h3", {}, program.listing.title));
    this.source.show(program, () => {
      const dot = ({ colour, title }) => h("i.fs-dot", { style: `--op: ${colour}`, title });
      const lines = program.listing.rows.map(([number, html], row) => {
        const calls = callsOf(this.session).ofRow(row).slice(0, MOST_DOTS);
        const names = [...new Set(calls.flatMap((call) => call.nodes))].slice(0, MOST_DOTS);
        const tag = names.length > 0 && names.map((name) => dot(nodes.get(name)));
        return { number, html, row, tag };
      });
      this.source.element.classList.toggle("fs-ops", program.listing.title === "Ops");
      return { lines };
    });
  }

  #showCode() {
    const { session } = this;
    const kernel = this.#kernel;
    const launch = session.program.kernels[kernel];
    if (!launch) {
      this.cuda.show(null, () => placeholder(null, "There are no kernels."));
      return this.#showProfile();
    }
    const show = (name, view, note, describe, waiting) => {
      const title = name === "cuda" ? launch.language : name.toUpperCase();
      this[name].header.show([launch, view], () => [
        h("h3", {}, title),
        h("span.fs-note", {}, note),
        name === "cuda" && variantLink(session, launch),
        view?.source && copyButton(`Copy the ${title}`, () => view.source),
      ]);
      this[name].show(view ?? launch, () =>
        view?.lines ? describe() : placeholder(view, waiting),
      );
    };

    const view = session.view(`kernel/${kernel}`);
    const shape = `, grid ${geometry(launch.grid)}, block ${geometry(launch.block)}`;
    const entry = launch.entry === launch.name ? "" : ` ${launch.entry}`;
    const call = `${launch.name}: ${launch.kind}${entry}${launch.library ? "" : shape}`;
    show(
      "cuda",
      view,
      call,
      () => ({ lines: kernelLines(session, view), folds: view.folds }),
      "Loading…",
    );
    const changes =
      session.state.before && !launch.library && session.view(`difference/${kernel}`)?.rows;
    const added = new Set((changes || []).filter((row) => row?.[0] === "+").map((row) => row[1]));
    this.cuda.mark("fs-changed", (line) => added.has(line.number));
    this.#showProfile();

    for (const name of ASSEMBLY.filter((each) => session.panes.has(each))) {
      const listing = view && session.view(`${name}/${kernel}`);
      const note = listing?.lines && [
        counted(listing.lines.length, "line"),
        listing.of && `, in the names of ${listing.of}`,
      ];
      show(name, listing, note, () => ({ lines: this.#assemblyLines(listing) }), "Compiling…");
    }
  }

  // The picture is of the line that was clicked, whatever the pointer is on.
  #showProfile() {
    const { session } = this;
    this.heat.refresh(this.#kernel);
    const picked = this.#pinned?.pane === "cuda" ? this.#pinned : null;
    this.drawer.refresh(picked, session.views.get(`profile/${session.kernel}`));
  }

  #assemblyLines({ lines, origins }) {
    return lines.map((html, k) => {
      const colour = origins[k].map((number) => this.cuda.lines[number - 1]?.colour).find(Boolean);
      return { number: k + 1, html, origins: origins[k], colour };
    });
  }

  #point(pane, at, focusOf) {
    if (at === this.#under) return;
    this.#under = at;
    const focus = at && !at.frame && focusOf(at);
    this.#pointed = focus ? { ...focus, pane } : null;
    this.#showCode();
    this.#light(Boolean(focus));
  }

  #pick(pane, focus) {
    const { session } = this;
    if (session.verb(focus?.decision))
      return session.ask("cut", { name: focus.decision.producer, every: session.every });
    this.stepper.pause();
    this.#pointed = null;
    this.#pinned = focus && { ...focus, pane };
    this.navigator.opened ||= Boolean(focus) && !focus.decision;
    const kernel = focus?.kernel ?? session.kernel;
    session.set({ kernel, step: kernel === session.kernel ? session.step : null });
  }

  #light(pointerMoved) {
    const { session } = this;
    const kernel = this.#kernel;
    const steps = stepsOf(session, kernel);
    const reached = kernel === session.kernel ? session.step : null;
    const current = steps[reached];
    const focus =
      this.#pointed ?? this.#pinned ?? (current ? focusOnStep(kernel, current) : { nodes: [] });
    const nodes = new Set(focus.nodes);
    const lines = new Set(
      focus.lines ?? steps.filter((step) => nodes.has(step.node)).flatMap((step) => step.lines),
    );

    // Only a new focus or new content scrolls, and never the pane that the user is working in.
    const resting = [
      this.#pinned,
      current,
      steps[0],
      this.graph.svg,
      this.ptx.lines,
      this.sass.lines,
    ];
    const moved = resting.some((each, k) => each !== this.#resting[k]);
    const redrawn = this.graph.svg !== this.#resting[3];
    this.#resting = resting;
    const scrolls = (pane) => (moved || pointerMoved) && focus.pane !== pane;

    const colour = focus.nodes.length === 1 ? session.colour(focus.nodes[0]) : null;
    this.source.element.style.setProperty("--focus", colour ?? "transparent");
    // A model's source is long, so it rests on the kernel's own lines.
    const isIdle = session.program.model && !focus.nodes.length && !focus.whole && !focus.step;
    this.#lightSource(isIdle ? { nodes: session.launch.heaviest } : focus, scrolls("source"));
    this.cuda.light((line) => lines.has(line.number), scrolls("cuda"));
    for (const name of ASSEMBLY) {
      this[name].light((line) => line.origins.some((number) => lines.has(number)), scrolls(name));
    }
    const homes = new Set(
      focus.nodes.map((name) => this.navigator.boxOf(session.nodes.get(name).kernel)),
    );
    const isAskedEdge = ({ decision }) =>
      decision &&
      !decision.fused &&
      !focus.element &&
      decision.producer === focus.decision?.producer;
    const isLit = (item) =>
      nodes.has(item.node) ||
      item.element === focus.element ||
      isAskedEdge(item) ||
      (item.closed && homes.has(item.kernel));
    const lit = this.graph.mark("fs-lit", isLit);
    if (scrolls("graph") || redrawn) this.graph.reveal(lit);
    if (moved && !this.#pointed) {
      for (const name of ["source", "cuda", ...ASSEMBLY])
        if (focus.pane !== name) this[name].followLight();
      if (focus.pane !== "graph" || redrawn) this.graph.follow(lit, this.navigator.boxOf(kernel));
    }

    this.#fadeAfter(reached, steps);
    this.caption.show([session.program, this.#pointed, ...resting], () =>
      captionFor(session, focus, steps),
    );
  }

  // An op lights its own line, the lines that called it, and those that were merged with it.
  #lightSource(focus, scroll) {
    const { session } = this;
    const names = focus.whole
      ? [...session.nodes.values()].filter((op) => op.kernel === focus.kernel).map((op) => op.name)
      : focus.nodes;
    const calls = names.flatMap((name) => callsOf(session).ofNode(name));
    const rows = new Set(calls.flatMap((call) => call.places.map(([row]) => row)));
    const own = new Set((focus.call ? [focus.call] : calls).map((call) => call.places[0]?.[0]));
    this.source.light(
      ({ row }) => rows.has(row),
      scroll,
      ({ row }) => (focus.row == null ? own.has(row) : row === focus.row),
    );
  }

  // Dims the lines and the ops that the stepper has not come to.
  #fadeAfter(reached, steps) {
    const { kernel } = this.session;
    const met = new Set(steps.slice(0, reached + 1).map((step) => step.node));
    const ahead = (item) =>
      !item.frame &&
      (item.kernel > this.navigator.boxOf(kernel) ||
        (item.kernel === kernel && !item.closed && !met.has(item.node)));
    this.cuda.mark("fs-future", (line) => reached != null && line.step > reached);
    this.graph.mark("fs-future", (item) => reached != null && (item.ends ?? [item]).some(ahead));
  }
}
