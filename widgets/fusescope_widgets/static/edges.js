// An edge of a model, which stands for all that are like it. `ends` has the two launches of each.

import { button, h } from "./dom.js";
import { size } from "./format.js";
import { pathTail } from "./menus.js";

export const edgeBytes = ({ bytes, count }) => (count > 1 ? `${count} × ` : "") + size(bytes);

// Two kernels can have one title, so it comes with as much of its module's path as is not `other`'s.
function kernelName(kernel, other) {
  const levels = ({ module }) => module.match(/[^.]+(\.\d+\b)?/g) ?? [];
  const [own, theirs] = [kernel, other].map(levels);
  const parting = own.findIndex((name, k) => name !== theirs[k]);
  const path = own.slice(parting).join(".");
  return [kernel.title, path && h("span.fs-note", {}, ` in ${pathTail(path, 28)}`)];
}

// A link that shows the edge in the kernel that reads it. From a kernel's own point of `view`, it
// names only the other end.
export function edgePlace(session, decision, view = null) {
  const { producer, consumer, fused, ends } = decision;
  const [from, to] = ends[0].map((k) => session.program.kernels[k]);
  const kernel = ends[0][1];
  const wanted = { nodes: [producer, consumer], kernel, decision };
  const label = fused
    ? kernelName(to, to)
    : to.distinct === view?.distinct
      ? ["from ", kernelName(from, to)]
      : [view ? "to " : [kernelName(from, to), " → "], kernelName(to, from)];
  return button(label, () => session.explore({ kernel, wanted }), {
    class: "fs-link fs-wrapped",
    "data-id": `show ${producer} → ${consumer}`,
    title: "Show this edge in the graph",
  });
}
