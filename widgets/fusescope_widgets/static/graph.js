// The drawing of the graph: pan, zoom, and pointing at ops, kernels and edges.

import { bringIntoView, fill, h, isRepeat, placeholder } from "./dom.js";

const ZOOM = { least: 0.05, most: 3, readable: 0.72, column: 0.92 };
const SCROLLBAR = 14; // pixels

export class GraphPane {
  #drawing;
  #items = []; // {element, node, kernel} or {element, decision}, from top to bottom
  #plainArrows = []; // from inputs, where there is nothing to decide
  #scale = null; // null follows the pane's size
  #width; // of the pane, when the drawing was last sized
  #cursor = -1;
  #dragged = false;
  #wanted = [];

  // Each callback takes an item. `onpoint` takes null when the pointer leaves.
  constructor({ onpoint, onpick }) {
    Object.assign(this, { onpoint, onpick });
    const at = (event) => {
      const element = event.target.closest("g");
      return this.#items.find((item) => item.element === element) ?? null;
    };
    this.element = h(".fs-graph.fs-scroll", {
      tabindex: 0,
      role: "group",
      "aria-label": "Graph. Up and down choose an op or an edge, and Enter acts on it.",
      onpointerdown: () => (this.#dragged = false),
      onpointermove: (event) => (event.buttons === 1 ? this.#drag(event) : onpoint(at(event))),
      onpointerleave: () => onpoint(null),
      onblur: () => onpoint(null),
      onclick: (event) => this.#dragged || isRepeat(event) || this.#pick(at(event)),
      onkeydown: (event) => this.#press(event),
    });
    this.element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => requestAnimationFrame(() => this.#resize())).observe(this.element);
  }

  // Returns whether the drawing is new. The old one stays until the next has come.
  show(drawing) {
    if (drawing === this.#drawing || (!drawing && this.svg)) return false;
    this.#drawing = drawing;
    this.#items = [];
    this.#plainArrows = [];
    this.svg = null;
    if (!drawing?.svg) {
      fill(this.element, placeholder(drawing, "Drawing…"));
      return false;
    }
    this.element.innerHTML = drawing.svg;
    this.svg = this.element.firstElementChild;
    const groups = (name) => [...this.svg.querySelectorAll(`[data-${name}]`)];
    const boxes = groups("box").map((element, k) => {
      const [node, kernel] = drawing.boxes[k];
      return { element, node, kernel, closed: node == null, order: k };
    });
    const arrows = groups("arrow").map((element, k) => {
      const { tail, head, decision } = drawing.arrows[k];
      element.classList.toggle("fs-edge", Boolean(decision));
      return { element, decision, ends: [boxes[tail], boxes[head]], order: head - 0.5 };
    });
    const frames = groups("frame").map((element) => ({
      element,
      frame: true,
      kernel: Number(element.dataset.frame),
    }));
    const walked = [...boxes, ...arrows.filter((arrow) => arrow.decision)].sort(
      (a, b) => a.order - b.order,
    );
    this.#items = [...walked, ...frames];
    this.#plainArrows = arrows.filter((arrow) => !arrow.decision);
    this.#cursor = Math.min(this.#cursor, walked.length - 1);
    this.#resize();
    return true;
  }

  names() {
    return new Set(this.#items.map((item) => item.node));
  }

  // Gives a class to the items that pass the test, and returns their elements.
  mark(name, test) {
    return [...this.#items, ...this.#plainArrows]
      .filter((item) => item.element.classList.toggle(name, Boolean(test(item))))
      .map((item) => item.element);
  }

  // `costOf` gives a closed kernel's `share` and `family`.
  tint(costOf) {
    for (const { element, kernel } of this.#items.filter((item) => item.closed)) {
      const { share = 0, family = "" } = costOf(kernel);
      element.dataset.family = family;
      element.style.setProperty("--share", share);
    }
  }

  // The arrow keys go on from the first of these elements, or else start at this kernel.
  follow(elements, kernel) {
    const at = this.#items.findIndex((item) => item.element === elements[0] && !item.frame);
    const start = this.#items.findIndex((item) => item.kernel === kernel);
    this.#cursor = at >= 0 ? at : Math.max(start, 0) - 1;
  }

  // Before the pane is on screen it has no size, so the wish is kept until it has.
  reveal(elements) {
    if (elements.length) this.#wanted = elements;
    bringIntoView(this.element, elements.slice(0, 1), 70);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const before = this.#currentScale();
    this.#scale = Math.min(ZOOM.most, Math.max(ZOOM.least, before * factor));
    const { scrollLeft, scrollTop } = this.element;
    this.#resize();
    const ratio = this.#scale / before;
    this.element.scrollTo((scrollLeft + x) * ratio - x, (scrollTop + y) * ratio - y);
  }

  fit() {
    this.#scale = Math.max(ZOOM.least, this.#fittingScale());
    this.#resize();
  }

  #fittingScale() {
    const { width, height } = this.svg?.viewBox.baseVal ?? { width: 1, height: 1 };
    return Math.min(
      1,
      (this.element.offsetWidth - 2) / width,
      (this.element.offsetHeight - 2) / height,
    );
  }

  // A drawing that is too long to be read whole is scrolled, so only its width has to fit. In a
  // column of kernels it is only long arrows that would not.
  #currentScale() {
    const fitting = this.#fittingScale();
    if (this.#scale || fitting >= ZOOM.readable) return this.#scale ?? fitting;
    const across = (this.element.offsetWidth - SCROLLBAR) / (this.svg?.viewBox.baseVal.width ?? 1);
    const isColumn = this.#drawing?.boxes?.every(([node]) => node == null);
    return Math.max(isColumn ? ZOOM.column : ZOOM.readable, Math.min(1, across));
  }

  #resize() {
    if (!this.svg || !this.element.offsetWidth) return;
    const { width, height } = this.svg.viewBox.baseVal;
    const scale = this.#currentScale();
    const isNew = !this.svg.style.width || this.element.offsetWidth !== this.#width;
    this.#width = this.element.offsetWidth;
    Object.assign(this.svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    if (!isNew) return;
    const first = this.#items.slice(0, 1).map((item) => item.element);
    const [shown] = this.#wanted[0]?.isConnected ? this.#wanted : first;
    if (!shown) return;
    const [own, port] = [shown, this.element].map((each) => each.getBoundingClientRect());
    this.element.scrollLeft += own.left + own.width / 2 - port.left - port.width / 2;
    this.reveal([shown]);
  }

  #pick(item) {
    if (item && !item.frame) this.#cursor = this.#items.indexOf(item);
    this.onpick(item);
  }

  #drag(event) {
    this.#dragged ||= Math.abs(event.movementX) + Math.abs(event.movementY) > 2;
    if (this.#dragged) this.element.scrollBy(-event.movementX, -event.movementY);
  }

  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const port = this.element.getBoundingClientRect();
    const turn = Math.max(-25, Math.min(25, event.deltaY));
    this.zoom(Math.exp(-turn / 100), event.clientX - port.left, event.clientY - port.top);
  }

  #press(event) {
    const move = (direction) => {
      const item = this.#items[this.#cursor + direction];
      if (!item || item.frame) return;
      this.#cursor += direction;
      this.onpoint(item);
      this.reveal([item.element]);
    };
    const action = {
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      Enter: () => event.shiftKey || event.repeat || this.#pick(this.#items[this.#cursor] ?? null),
      "+": () => this.zoom(1.25),
      "=": () => this.zoom(1.25),
      "-": () => this.zoom(0.8),
      0: () => this.fit(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
