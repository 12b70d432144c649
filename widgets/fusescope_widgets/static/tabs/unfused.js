// The selected kernel beside the unfused kernels that do the same work.

import { codeLine, foldedLines, kernelLines } from "../code.js";
import { button, h, placeholder, region } from "../dom.js";
import { counted, size, whole } from "../format.js";
import { opChip } from "../stepper.js";

const MOST_LINKS = 14;
const MOST_NAMED = 3;

export class UnfusedKernels {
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
      const codes = unfused.kernels.map((each) => this.#code(each, each.removed));
      const parts = unfused.kernels.map(({ name, ops, kind, bytes }, k) => {
        const about = [ops, kind, size(bytes)].filter(Boolean).join(", ");
        return h("div", {}, h("h4", {}, name, h("span.fs-note", {}, about)), codes[k]);
      });
      return [
        h(
          ".fs-lead",
          {},
          h(".fs-heading", {}, this.#savings(unfused, codes)),
          this.#remarks(unfused).map((text) => h("p.fs-note", {}, text)),
        ),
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
  #savings({ kernels, loads, stores }, codes) {
    if (!loads && !stores) return "Fusion removed no load or store here.";
    const removed = kernels.flatMap((view, k) => view.removed.map((each) => [each, codes[k]]));
    const link = ([{ kind, node, line }, code], k) => {
      const jump = () => {
        const element = code.querySelector(`[data-number="${line}"]`);
        element.closest("details")?.setAttribute("open", "");
        const pane = code.closest(".fs-scroll");
        pane.scrollTop = element.offsetTop - pane.clientHeight / 2;
      };
      const chip = opChip(this.session, node, `${kind} ${node}`);
      return button(chip, jump, { class: "fs-link", "data-id": k });
    };
    return [
      h("strong", {}, `Fusion removed ${counted(loads, "load")} and ${counted(stores, "store")}`),
      removed.slice(0, MOST_LINKS).map(link),
      loads + stores > MOST_LINKS && "…",
    ];
  }

  // What keeps the two sides from being the same work, access for access.
  #remarks({ added, repeated }) {
    const some = (texts) =>
      texts.slice(0, MOST_NAMED).join(", ") +
      (texts.length > MOST_NAMED ? ` and ${whole(texts.length - MOST_NAMED)} more` : "");
    const work = repeated.map(({ name, ops, under }) => `${name} (${ops}, counted under ${under})`);
    const accesses = added.map(({ kind, node }) => `${kind} ${node}`);
    return [
      work.length > 0 && `This kernel also repeats work from ${some(work)}.`,
      accesses.length > 0 && `It has accesses that the unfused kernels shown do not: ${some(accesses)}.`,
      this.session.launch.edited && "The counts are of the kernel as it was before your edit.",
    ].filter(Boolean);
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
    for (const { kind, line } of removed)
      Object.assign(lines[line - 1], { sign: "-", tag: `${kind} removed` });
    return h(".fs-lines", {}, foldedLines(lines.map(codeLine), view.folds));
  }
}
