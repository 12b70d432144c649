// The table of a model's distinct kernels, the costliest first.
//
// Its rows stay while profiles arrive, so that a click is not lost with the element under it.

import { bringIntoView, button, fill, h } from "./dom.js";
import { boundBy, estimated, isAwaited } from "./estimate.js";
import { duration, shareText, size, whole } from "./format.js";
import { firstModule } from "./menus.js";

export class Ranking {
  #rows = new Map(); // by distinct kernel
  #program;

  // Both take a launch.
  constructor(session, { onselect, onopen }) {
    Object.assign(this, { session, onselect, onopen });
    this.heading = h("tr");
    this.body = h("tbody");
    this.element = h(
      ".fs-scroll",
      {},
      h(
        "table.fs-ranking",
        { "aria-label": "Distinct kernels" },
        h("thead", {}, this.heading),
        this.body,
      ),
    );
  }

  // `timed` is the result of a benchmark, if one has run.
  show(costs, ranked, timed) {
    if (costs.program !== this.#program) this.#rows.clear();
    this.#program = costs.program;
    const measured = timed && `Measured, ${timed.on_gpu ? "GPU" : "CPU"}`;
    const figures = costs.isTimed ? ["Estimated", measured, "Bound by"] : ["Moved", measured];
    fill(
      this.heading,
      ["Share", "Kernel", "Launches", ...figures.filter(Boolean)].map((text) =>
        h("th", { scope: "col", "data-column-of": text }, text),
      ),
    );
    const elements = ranked.map((cost) => this.#row(cost, ranked[0].share, timed));
    const { children } = this.body;
    if (elements.length !== children.length || elements.some((each, k) => each !== children[k])) {
      const focused = this.body.contains(document.activeElement) && document.activeElement;
      fill(this.body, elements);
      if (focused) focused.focus({ preventScroll: true });
    }
  }

  select(distinct) {
    for (const [id, { element }] of this.#rows) element.ariaCurrent = id === distinct || null;
  }

  reveal(distinct) {
    bringIntoView(this.element, [this.#rows.get(distinct).element]);
  }

  #newRow(id) {
    const { kernels, distinct } = this.#program;
    const { title, edited } = kernels[distinct[id].launches[0]];
    const row = { share: h("td"), place: h(".fs-kernel-place"), figures: [] };
    const open = button(title + (edited ? " (edited)" : ""), () => this.onopen(row.launch), {
      class: "fs-link",
      title: `Open ${title}`,
    });
    const choose = () => this.onselect(row.launch);
    row.element = h("tr", { onclick: choose }, row.share, h("td", {}, open, row.place));
    open.addEventListener("keyup", choose); // the Tab key has brought the focus here
    return row;
  }

  #row(cost, most, timed) {
    const { id, launches } = cost;
    if (!this.#rows.has(id)) this.#rows.set(id, this.#newRow(id));
    const row = this.#rows.get(id);
    const first = this.#program.kernels[launches[0]];
    const module = launches.length > 1 ? this.#program.distinct[id].module : first.module;
    row.launch = launches[0];
    row.element.dataset.family = cost.family ?? "";
    row.place.title = module;
    fill(row.place, h("bdi", {}, firstModule(module) || first.name));
    const bar = h("div", {
      style: `width: ${(100 * cost.share) / most}%`,
      "data-estimate": "ms" in cost,
    });
    fill(row.share, h(".fs-share", {}, h("b", {}, shareText(cost.share)), h("div", {}, bar)));
    const figures = [
      whole(launches.length),
      "ms" in cost ? estimated(cost) : size(cost.bytes),
      timed && this.#measured(launches.map((k) => timed.kernels[k])),
    ];
    for (const cell of row.figures) cell.remove();
    row.figures = figures.filter(Boolean).map((each) => h("td.fs-right", {}, each));
    if ("ms" in cost) row.figures.push(h("td", {}, this.#limiter(cost)));
    row.element.append(...row.figures);
    return row.element;
  }

  #measured(rows) {
    if (rows.some((row) => row.reliable === false)) return h("span.fs-worse", {}, "unreliable");
    if (rows.some((row) => row.median_ms == null)) return "–";
    return h("b", {}, duration(rows.reduce((sum, row) => sum + row.median_ms, 0)));
  }

  #limiter(cost) {
    if (!cost.limiter)
      return h("span.fs-note", {}, isAwaited(this.session, cost) ? "profiling…" : "not counted");
    return [
      h("span.fs-family", {}, boundBy(cost)),
      cost.advised > 0 && h(".fs-worse", {}, "has advice"),
    ];
  }
}
