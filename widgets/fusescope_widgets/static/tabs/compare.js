// The selected kernel beside the unfused kernels that do the same work.

import { codeLine, foldedLines, kernelLines } from "../code.js";
import { button, h, placeholder, region } from "../dom.js";
import { counted, size, whole } from "../format.js";
import { opChip } from "../stepper.js";

const MOST_LINKS = 14;

export class CompareTab {
  element = region(".fs-stack");

  constructor(session) {
    this.session = session;
  }

  refresh() {
    const { session } = this;
    const { launch, kernel } = session;
    const [fused, unfused] = launch
      ? [session.view(`kernel/${kernel}`), session.view(`comparison/${kernel}`)]
      : [];
    this.element.show([fused, unfused], () => {
      if (!fused || !unfused?.kernels)
        return placeholder(
          unfused,
          launch ? "Writing the unfused kernels…" : "There are no kernels.",
        );
      const more = unfused.count - unfused.kernels.length;
      const parts = unfused.kernels.map((each) => [
        h("h4", {}, each.name, h("span.fs-note", {}, `${each.kind}, ${size(each.bytes)}`)),
        this.#code(each, each.removed),
      ]);
      return [
        h(".fs-lead.fs-heading", {}, this.#savings(unfused)),
        h(
          ".fs-panes",
          {},
          this.#side("Fused", 1, launch.bytes, this.#code(fused, [])),
          this.#side("Unfused", unfused.count, unfused.bytes, [
            parts,
            more > 0 && h("p.fs-empty", {}, `…and ${whole(more)} more.`),
          ]),
        ),
      ];
    });
  }

  // Each removed access, as a way to its line.
  #savings({ kernels, loads, stores }) {
    if (!loads && !stores) return "Fusion removed no load or store here.";
    const removed = kernels
      .flatMap((view) => view.removed.map((k) => view.steps[k]))
      .filter((step) => step.lines.length);
    const jump = (k) => () => {
      const pane = this.element.querySelector('[data-pane="unfused"] .fs-scroll');
      pane.scrollTop = pane.querySelectorAll("[data-sign]")[k].offsetTop - pane.clientHeight / 2;
    };
    const link = ({ kind, node }, k) =>
      button(opChip(this.session, node, `${kind} ${node}`), jump(k), {
        class: "fs-link",
        "data-id": k,
      });
    return [
      h("strong", {}, `Fusion removed ${counted(loads, "load")} and ${counted(stores, "store")}`),
      removed.slice(0, MOST_LINKS).map(link),
      removed.length > MOST_LINKS && "…",
    ];
  }

  #side(title, count, bytes, content) {
    return h(
      "section.fs-pane",
      { "data-pane": title.toLowerCase() },
      h(
        "header",
        {},
        h("h3", {}, title),
        h("span.fs-note", {}, `${counted(count, "kernel")}, ${size(bytes)} moved`),
      ),
      h(".fs-code.fs-scroll", { tabindex: 0, role: "group", "aria-label": title }, content),
    );
  }

  #code(view, removed) {
    const lines = kernelLines(this.session, view);
    for (const step of removed.map((k) => view.steps[k])) {
      Object.assign(lines[step.lines.at(-1) - 1] ?? {}, { sign: "-", tag: `${step.kind} removed` });
    }
    return h(".fs-lines", {}, foldedLines(lines.map(codeLine), view.folds));
  }
}
