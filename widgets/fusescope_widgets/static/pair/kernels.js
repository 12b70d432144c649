// The programs' distinct kernels in pairs, and the chosen pair's code.

import { button, h, placeholder, region, select } from "../dom.js";
import { boundBy, estimated } from "../estimate.js";
import { counted, geometry, percent, whole } from "../format.js";
import { codeDifference, isChanged } from "./difference.js";
import { figureBars, figureRatio, figureValue, sideBadge } from "./figures.js";

const PAIRS_AT_FIRST = 6;
const MOST_TITLES = 4;
const LEAST_CODE_HEIGHT = 140;

export class PairedKernels {
  #outline = null;
  #chosen = null; // a pair's position
  #within = [0, 0]; // which of each side's kernels in it
  #showsAll = false;
  #followed = null;

  constructor(session) {
    this.session = session;
    this.list = region("section.fs-pairs");
    this.heads = region(".fs-pair-heads");
    this.likeness = h("p.fs-note.fs-likeness");
    this.code = region("div");
    this.detail = h("section.fs-pair-code", {}, this.heads, this.likeness, this.code);
    this.element = h("div", {}, this.list, this.detail);
  }

  refresh(outline, figures) {
    const { session } = this;
    const isTimed = outline.sides.every((side) => side.for_gpu) && !figures.left;
    const name = isTimed ? "estimated_ms" : "bytes";
    const order = byDifference(figures.pairs.map((each) => each[name]));
    if (outline !== this.#outline) this.#chosen = this.#followed = null;
    this.#outline = outline;
    this.#follow();
    if (this.#chosen === null) [this.#chosen, this.#within] = [order[0], [0, 0]];
    this.list.hidden = outline.pairs.length === 1;
    this.list.show([figures, this.#chosen, this.#showsAll], () => this.#list(figures, name, order));
    this.detail.hidden = !outline.pairs.length;
    if (this.detail.hidden) return;

    const indices = outline.pairs[this.#chosen].map((own, side) => own[this.#within[side]]?.[0]);
    const codes = indices.map((k, side) => (k == null ? null : session.view(`pair_code/${side}/${k}`)));
    const alignment = codes.includes(null) ? null : session.view(`pair_alignment/${indices.join("/")}`);
    const findings = indices.map((k, side) => figures.kernels[side][k]);
    const advice = findings.map((each) => each?.advice ?? []);
    const known = JSON.stringify([indices, findings]);
    this.heads.show([outline, known], () =>
      indices.map((k, side) => this.#head(side, k, findings[side])),
    );
    this.likeness.textContent = this.#likeness(indices, alignment);
    this.code.show([...codes, alignment, JSON.stringify(advice)], () => {
      const views = [...codes, alignment];
      const missing = views.findIndex((view) => view === undefined || view?.error);
      if (missing >= 0) return placeholder(views[missing], "Loading…");
      return codeDifference(codes, alignment, advice);
    });
  }

  // In the explorer, the kernel that is selected there is B's.
  #follow() {
    const { kernel } = this.session;
    if (!this.session.launch || kernel === this.#followed) return;
    this.#followed = kernel;
    const { pairs } = this.#outline;
    const hasIt = ([, positions]) => positions.includes(kernel);
    const chosen = pairs.findIndex(([, b]) => b.some(hasIt));
    if (chosen >= 0) [this.#chosen, this.#within] = [chosen, [0, pairs[chosen][1].findIndex(hasIt)]];
  }

  #choose(chosen, within) {
    [this.#chosen, this.#within] = [chosen, within];
    const [, positions] = this.#outline.pairs[chosen][1][within[1]] ?? [];
    this.#followed = positions?.[0] ?? this.session.kernel;
    this.session.set({ kernel: this.#followed, step: null });
  }

  // Where the figures fill the view, the pair's code would change unseen.
  #open(chosen) {
    this.#choose(chosen, [0, 0]);
    const scroller = this.element.closest(".fs-scroll");
    const port = scroller.getBoundingClientRect();
    if (this.code.getBoundingClientRect().top < port.bottom - LEAST_CODE_HEIGHT) return;
    const row = this.list.querySelector('[aria-pressed="true"]').getBoundingClientRect();
    const hidden = this.code.getBoundingClientRect().top - port.bottom + 2 * LEAST_CODE_HEIGHT;
    scroller.scrollBy({ top: Math.min(hidden, row.top - port.top) });
  }

  #list(figures, name, order) {
    const { sides, pairs } = this.#outline;
    if (!pairs.length) return h("p.fs-empty", {}, "Neither program launches a kernel.");
    const most = Math.max(...figures.pairs.flatMap((each) => each[name].values));
    const row = (k) => {
      const figure = figures.pairs[k][name];
      const half = (share, side) => {
        const kernels = share.map(([index]) => sides[side].kernels[index]);
        if (!kernels.length) return h("span.fs-half.fs-note", {}, sideBadge(side), "no such kernel");
        const launches = share.flatMap(([, positions]) => positions).length;
        const titles = [...new Set(kernels.map((each) => each.title))];
        const more = titles.length > MOST_TITLES ? ", …" : "";
        const about = kernels.map((each) => `${each.name}: ${each.title} ${each.module}`);
        return h(
          "span.fs-half",
          { title: about.join("\n") },
          sideBadge(side),
          h(
            "span.fs-grow",
            {},
            titles.slice(0, MOST_TITLES).join(", ") + more,
            kernels.length === 1 && h("code.fs-note", {}, lastModules(kernels[0].module)),
          ),
          h("span.fs-note", { title: "Launches" }, launches > 1 && `×${whole(launches)}`),
          h("span.fs-cost", {}, figureValue(figure, side)),
        );
      };
      const hasBoth = pairs[k].every((own) => own.length);
      const change = h("span.fs-change", {}, hasBoth && figureRatio(figure), figureBars(figure, most));
      return button([pairs[k].map(half), change], () => this.#open(k), {
        "data-id": `pair ${k}`,
        "aria-pressed": String(k === this.#chosen),
      });
    };
    const isShort = this.#showsAll || order.length <= PAIRS_AT_FIRST + 1;
    const shown = order.filter((k, rank) => isShort || rank < PAIRS_AT_FIRST || k === this.#chosen);
    const toggle = () => {
      this.#showsAll = !this.#showsAll;
      this.session.redraw();
    };
    const what = name === "bytes" ? "counted bytes" : "estimated time";
    return [
      h(
        "header",
        {},
        h("h3", {}, "Kernels"),
        h("span.fs-note.fs-grow", {}, `The largest difference in ${what} first, over all launches`),
        order.length > PAIRS_AT_FIRST + 1 &&
          button(isShort ? "Show fewer" : `Show all ${whole(order.length)} pairs`, toggle, {
            class: "fs-link",
            "data-id": "all pairs",
          }),
      ),
      shown.map(row),
    ];
  }

  #head(side, index, found) {
    const { sides, pairs } = this.#outline;
    const { kernels } = sides[side];
    if (index == null) return null;
    const { name, title, kind, digest, grid, block, launches } = kernels[index];
    const choices = pairs[this.#chosen][side].map(([k], n) => [
      n,
      `${kernels[k].title} (${kernels[k].name})`,
    ]);
    const choose = (n) => this.#choose(this.#chosen, this.#within.with(side, n));
    const facts = [
      kind,
      digest && `grid ${geometry(grid)}, block ${geometry(block)}`,
      found?.registers != null && `${found.registers} registers`,
      found?.occupancy != null && `${percent(found.occupancy)} occupancy`,
    ];
    return h(
      "div",
      { "data-side": side },
      h(
        "header",
        {},
        sideBadge(side),
        choices.length > 1
          ? [
              select(`Kernel of ${"AB"[side]}`, choices, this.#within[side], choose),
              h("span.fs-note.fs-grow", {}, `of ${choices.length}`),
            ]
          : h("span.fs-grow", {}, h("b", {}, title), " ", h("code.fs-note", {}, name)),
      ),
      h("p.fs-note", {}, facts.filter(Boolean).join(", ")),
      found &&
        h("p", {}, estimated(found), launches > 1 && " a launch", `, bound by ${boundBy(found)}`),
      found?.note && h("p.fs-note", {}, found.note),
    );
  }

  #likeness(indices, alignment) {
    const [a, b] = indices.map((k, side) => this.#outline.sides[side].kernels[k]);
    if (!a || !b) return `No kernel of ${a ? "B" : "A"} does this work.`;
    if (!alignment || alignment.error) return null;
    if (!alignment.body) return "The two have too little in common to mark their differences.";
    const rows = [...alignment.helpers, ...alignment.body];
    const changed = (alignment.body.some(isChanged) ? alignment.body : rows).filter(isChanged).length;
    const hasRenames = rows.some((row) => row[2] === "names");
    if (!changed) return `The code is the same${hasRenames ? ", apart from names" : ""}.`;
    const names = hasRenames ? " A dotted name is only another name for the same thing." : "";
    return `${counted(changed, "line")} ${changed === 1 ? "differs" : "differ"}.${names}`;
  }
}

function byDifference(figures) {
  const gap = (k) => Math.abs(figures[k].values[1] - figures[k].values[0]);
  const cost = (k) => Math.max(...figures[k].values);
  return figures.map((_, k) => k).sort((i, j) => gap(j) - gap(i) || cost(j) - cost(i));
}

// "model.layers.*.mlp.up_proj" is known by its end.
const lastModules = (module) => module.split(", ")[0].split(".").slice(-2).join(".");
