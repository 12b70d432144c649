// A model's cost by module. Each module lies over those inside it, and over the kernels that it runs.

import { button, fill, h } from "./dom.js";
import { boundBy } from "./estimate.js";
import { launched, shareText } from "./format.js";

const MOST_LEVELS = 5; // of modules. A click on one shows those that lie deeper
const LEVEL_PIXELS = 20;
const KERNEL_PIXELS = 26;
const LEAST_FOCUSED = 0.03; // of the width. The Tab key passes over a narrower module

export const launchesIn = (node) => node.launches ?? node.children.flatMap(launchesIn);

export class Icicle {
  element = h(".fs-icicle", { role: "group", "aria-label": "Cost by module" });
  #cells = []; // a tree of {element, launches, children}, which stays while the figures change
  #kernels = [];

  // `onzoom` takes the modules on the way to the one that was clicked, and `onpick` a launch.
  constructor({ onzoom, onpick }) {
    Object.assign(this, { onzoom, onpick });
  }

  show(program, nodes) {
    const elements = [];
    let levels = 0;
    this.#kernels = [];
    const cellsOf = (node, above) => {
      const level = above.length;
      if (node.children && level === MOST_LEVELS)
        return node.children.flatMap((each) => cellsOf(each, above));
      const launches = launchesIn(node);
      const first = program.kernels[launches[0]];
      const path = [...above, node];
      const name = node.children ? node.name : first.title;
      const pick = () => (node.children ? this.onzoom(path) : this.onpick(launches[0]));
      const count = node.count > 1 && h("b", {}, `×${node.count}`);
      const element = button([h("span", {}, name), count], pick, {
        "data-id": null,
        "data-module": node.name,
        style: `top: ${level * LEVEL_PIXELS}px`,
      });
      elements.push(element);
      levels = Math.max(levels, level);
      if (!node.children) this.#kernels.push([element, first.distinct]);
      const children = node.children?.flatMap((each) => cellsOf(each, path));
      return [{ element, name, launches, children }];
    };
    this.#cells = nodes.flatMap((node) => cellsOf(node, []));
    this.element.style.height = `${levels * LEVEL_PIXELS + KERNEL_PIXELS}px`;
    fill(this.element, elements);
  }

  size(costs) {
    const whole = costs.of(this.#cells.flatMap((cell) => cell.launches)).share || 1;
    const place = (cells, left) => {
      for (const { element, name, launches, children } of cells) {
        const cost = costs.of(launches);
        const width = cost.share / whole;
        const bound = !children && cost.limiter ? `, bound by ${boundBy(cost)}` : "";
        Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%` });
        element.title = `${name}: ${shareText(cost.share)}, ${launched(launches.length)}${bound}`;
        element.dataset.share = shareText(cost.share);
        element.tabIndex = children && width >= LEAST_FOCUSED ? 0 : -1;
        if (children) place(children, left);
        else element.dataset.family = cost.family ?? "";
        left += width;
      }
    };
    place(this.#cells, 0);
  }

  select(distinct) {
    for (const [element, own] of this.#kernels)
      element.classList.toggle("fs-selected", own === distinct);
  }
}
