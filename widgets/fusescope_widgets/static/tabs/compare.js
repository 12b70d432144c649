// The program beside another: its own unfused form, or a state that the user has pinned.

import { button, h, region } from "../dom.js";
import { PairSheet } from "../pair/sheet.js";
import { UnfusedKernels } from "./unfused.js";

export class CompareTab {
  #wantsPinned = true;

  constructor(session) {
    this.session = session;
    this.bar = region(".fs-bar.fs-against");
    this.unfused = new UnfusedKernels(session);
    this.sheet = new PairSheet(session);
    this.hint = h(
      "p.fs-empty",
      {},
      "This state is pinned. Change an option, cut an edge, set a schedule or edit a kernel, ",
      "and it is compared with this one here.",
    );
    const parts = [this.bar, this.unfused.element, this.hint, this.sheet.element];
    this.element = h(".fs-compare", {}, parts);
  }

  refresh() {
    const { session } = this;
    const { state, live } = session;
    const showsPinned = Boolean(state.has_pin) && this.#wantsPinned;
    this.bar.hidden = !live && !state.has_pin;
    this.bar.show([state, showsPinned], () => this.#controls(showsPinned));
    this.unfused.element.hidden = showsPinned;
    this.hint.hidden = !showsPinned || Boolean(state.pair);
    this.sheet.element.hidden = !showsPinned || !state.pair;
    for (const part of [this.unfused, this.sheet]) if (!part.element.hidden) part.refresh();
  }

  #controls(showsPinned) {
    const { session } = this;
    const { has_pin: hasPin, pair } = session.state;
    const want = (pinned) => () => {
      this.#wantsPinned = pinned;
      session.redraw();
    };
    const choice = (label, pinned) =>
      button(label, want(pinned), {
        "aria-pressed": String(pinned === showsPinned),
        disabled: pinned && !hasPin,
      });
    const pin = (is_set) => () => session.ask("pin", { is_set }, want(true));
    const title = "Keep this state, to compare later ones with";
    return [
      h("span.fs-note", {}, "Compare with"),
      h(
        "span.fs-toggles",
        { role: "group", "aria-label": "Compare with" },
        choice("Unfused kernels", false),
        choice("Pinned state", true),
      ),
      session.live &&
        h(
          "span.fs-group",
          {},
          hasPin && button("Unpin", pin(false), { "data-id": "pin" }),
          (!hasPin || pair) && button("Pin this state", pin(true), { title, "data-id": "pin" }),
        ),
    ];
  }
}
