// The run-time sizes, what the program asks of them, and the variants of the selected kernel.

import { h, placeholder, region, table } from "../dom.js";
import { whole } from "../format.js";

const sizesSection = (title, note, body) =>
  h("section", {}, h("header", {}, h("h3", {}, title), h("span.fs-note", {}, note)), body);

// A place quotes the user's line between backticks.
const withCode = (text) => text.split("`").map((part, k) => (k % 2 ? h("code", {}, part) : part));

const conditionItem = ({ text, place, holds }) =>
  h(
    "li",
    {},
    holds
      ? h("span.fs-better", { role: "img", "aria-label": "holds" }, "✓")
      : h("span.fs-worse", { role: "img", "aria-label": "fails" }, "✗"),
    h("span", {}, h("code", {}, text), h("span.fs-note", {}, withCode(place))),
  );

const variantCard = ({ name, purpose, conditions, grid, is_taken: isTaken }, _, all) =>
  h(
    ".fs-variant",
    { "aria-current": String(isTaken) },
    h(
      ".fs-heading",
      {},
      h("h4", {}, `The ${name} variant`),
      isTaken && all.length > 1 && h("b", {}, "taken at these sizes"),
    ),
    h("p", {}, purpose),
    h("ul.fs-conditions", {}, conditions.map(conditionItem)),
    grid && h("p.fs-fact", {}, "grid ", h("code", {}, grid)),
  );

export class SizesTab {
  element = region(".fs-sheet.fs-scroll.fs-named");

  constructor(session) {
    this.session = session;
  }

  refresh() {
    const { program, launch, kernel } = this.session;
    const { named, guards } = program.sizes;
    const variants = launch && this.session.view(`variants/${kernel}`);
    const sizeRow = ({ name, value, example, axes }) => [
      h("code", {}, name),
      whole(value),
      whole(example),
      h("code", {}, axes.join(", ")),
    ];
    this.element.show([program, launch, variants], () => [
      h(
        ".fs-pair",
        {},
        sizesSection(
          "Sizes",
          "fusion and schedules are chosen for the example",
          table(
            ["Name", ["Now", "fs-right"], ["Example", "fs-right"], ["Axes", "fs-wraps"]],
            named.map(sizeRow),
          ),
        ),
        sizesSection(
          "Guards",
          "a call that fails one is traced again",
          guards.length
            ? h("ul.fs-conditions", {}, guards.map(conditionItem))
            : h("p", {}, "There are none. This compile serves every size from 0 up."),
        ),
      ),
      launch &&
        sizesSection(
          `Variants of ${launch.name}`,
          "a call takes the first whose conditions hold",
          variants?.rows
            ? h(".fs-variants", {}, variants.rows.map(variantCard))
            : placeholder(variants, "Loading…"),
        ),
    ]);
  }
}
