// Why each edge is fused or not, what the last change did, and the call that repeats it.

import { edgeEnds } from "../caption.js";
import { codeLine } from "../code.js";
import { button, copyButton, h, placeholder, region } from "../dom.js";
import { edgeBytes, edgePlace } from "../edges.js";
import { counted, whole } from "../format.js";

const EDGES_AT_ONCE = 100;
const CHANGES_SHOWN = 6; // kernels

export class FusionTab {
  #shown = EDGES_AT_ONCE;

  constructor(session) {
    this.session = session;
    this.edges = region(".fs-scroll");
    this.order = h("span.fs-note");
    this.heading = region("header");
    this.change = region(".fs-code.fs-scroll", {
      tabindex: 0,
      role: "group",
      "aria-label": "Changed lines",
    });
    this.recipe = region("section.fs-pane", { "data-pane": "recipe" });
    this.element = h(
      ".fs-panes.fs-fusion",
      {},
      h(
        "section.fs-pane",
        { "data-pane": "edges" },
        h("header", {}, h("h3", {}, "Edges"), this.order),
        this.edges,
      ),
      h(
        ".fs-column",
        {},
        h("section.fs-pane", { "data-pane": "change" }, this.heading, this.change),
        this.recipe,
      ),
    );
  }

  refresh() {
    const { session } = this;
    const { program, state } = session;
    const decisions = session.view("decisions");
    this.order.textContent = `those between kernels first${program.model ? ", by their bytes" : ""}`;
    this.edges.show([decisions, this.#shown], () =>
      decisions?.rows ? this.#edges(decisions.rows) : placeholder(decisions, "Loading…"),
    );
    const changed = state.before && session.view("changed");
    // Of a model, one launch speaks for each distinct kernel.
    const alike = Map.groupBy(changed?.kernels ?? [], (k) =>
      program.model ? program.kernels[k].distinct : k,
    );
    const groups = [...alike.values()].slice(0, CHANGES_SHOWN);
    const listed = groups.map(([first]) => first);
    const differences = listed.map((kernel) => session.view(`difference/${kernel}`));
    this.heading.show([state], () => [
      h("h3", {}, "Last change"),
      h("span.fs-note", {}, state.undo),
    ]);
    this.change.show([state, changed, ...differences], () => {
      if (!state.before)
        return placeholder(
          null,
          session.live
            ? "Cut an edge, or change the target, the precision or a kernel's threads. The lines that change appear here."
            : "In a running notebook, a cut or a new option shows here the lines that it changes.",
        );
      if (!listed.length) return placeholder(changed, changed ? "Every kernel is as it was." : "");
      const more = alike.size - listed.length;
      return [
        groups.map((launches, k) => this.#difference(launches, differences[k])),
        more > 0 && h("p.fs-empty", {}, `…and ${counted(more, "more kernel")}.`),
      ];
    });
    this.recipe.show([program], () => recipePane(program));
  }

  #difference(launches, difference) {
    const { name, title } = this.session.program.kernels[launches[0]];
    const row = (each) =>
      each ? codeLine({ sign: each[0].trim() || null, number: each[1], html: each[2] }) : h("hr");
    const same = difference ? "Its text is the same, and its launch differs." : "";
    return h(
      "div",
      {},
      h(
        "h4",
        {},
        name,
        h("span.fs-note", {}, title, launches.length > 1 && ` ×${launches.length}`),
      ),
      difference?.rows?.length ? difference.rows.map(row) : placeholder(difference, same),
    );
  }

  #edges(rows) {
    const { session } = this;
    if (!rows.length)
      return placeholder(null, "No op uses another op's result, so there is nothing to fuse.");
    const edge = (decision) => {
      const verb = session.verb(decision);
      const { producer, consumer, fused, reason, count } = decision;
      const label = {
        "aria-label": `${verb} ${producer} → ${consumer}`,
        "data-id": `${producer} → ${consumer}`,
      };
      return h(
        ".fs-decision",
        { "data-fused": String(fused) },
        h(
          ".fs-heading",
          {},
          edgeEnds(session, decision),
          h(
            "span.fs-grow",
            {},
            fused ? `fused, ${edgeBytes(decision)}` : `${edgeBytes(decision)} through memory`,
          ),
        ),
        h("p", {}, reason),
        decision.ends?.length > 0 && h("p", {}, edgePlace(session, decision)),
        verb && button(verb, () => session.ask("cut", { name: producer, every: count > 1 }), label),
      );
    };
    const more = () => {
      this.#shown += EDGES_AT_ONCE;
      this.refresh();
    };
    const left = rows.length - this.#shown;
    return [
      rows.slice(0, this.#shown).map(edge),
      left > 0 &&
        h("p.fs-empty", {}, button(`Show more (${whole(left)} left)`, more, { "data-id": "more" })),
    ];
  }
}

export function recipePane(program) {
  return [
    h(
      "header",
      {},
      h("h3", {}, "In Python"),
      h("span.fs-note", {}, "gives this program"),
      copyButton("Copy the call", () => program.recipe),
    ),
    h("pre.fs-scroll.fs-recipe", { tabindex: 0 }, program.recipe),
  ];
}
