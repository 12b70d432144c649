// Every step of a kernel as a row: the op on the left, its lines on the right.

import { codeLine, foldedLines, kernelLines } from "./code.js";
import { button, h, placeholder, region } from "./dom.js";
import { opChip, stepFacts } from "./stepper.js";

export class StepList {
  element = region(".fs-steps.fs-scroll", { tabindex: 0, role: "group", "aria-label": "Steps" });

  constructor(session) {
    this.session = session;
  }

  refresh() {
    const { session } = this;
    const view = session.launch && session.view(`kernel/${session.kernel}`);
    this.element.show([view], () => {
      if (!view?.steps)
        return placeholder(view, session.launch ? "Loading…" : "There are no kernels.");
      const lines = kernelLines(session, view);
      const next = session.program.kernels[session.kernel + 1];
      const onward = () => {
        this.element.scrollTop = 0;
        session.set({ kernel: session.kernel + 1, step: null });
      };
      return [
        view.steps.map((step, k) => this.#row(view, lines, step, k)),
        next &&
          h(
            "p.fs-empty",
            {},
            button(`On to ${next.name}: ${next.title}`, onward, { class: "fs-link fs-wrapped" }),
          ),
      ];
    });
  }

  #row(view, lines, step, position) {
    const { session } = this;
    const elements = step.lines.map((number) => codeLine({ ...lines[number - 1], tag: null }));
    const folded = view.folds.some((fold) => fold.first === step.lines[0]);
    const folds = folded ? [{ title: step.title, first: 1, last: elements.length }] : [];
    const show = () => session.explore({ step: position });
    return h(
      ".fs-step",
      {},
      button(String(position + 1), show, {
        class: "fs-link",
        "aria-label": `Show step ${position + 1} in place`,
      }),
      h(
        "div",
        {},
        h(".fs-heading", {}, opChip(session, step.node, step.title), stepFacts(step)),
        h("p", {}, step.why),
      ),
      h(
        ".fs-code",
        {},
        elements.length ? foldedLines(elements, folds) : h("p.fs-note", {}, "No code"),
      ),
    );
  }
}
