// An edge of a model, which stands for all that are like it. `ends` has the two launches of each.

import { button, h } from "./dom.js";
import { size } from "./format.js";

export const edgeBytes = ({ bytes, count }) => (count > 1 ? `${count} × ` : "") + size(bytes);

// Two kernels can have one title, so it comes with the last name in its module's path.
function kernelName({ title, module }) {
  const last = module.match(/[^.]+(\.\d+)*$/)?.[0];
  return [title, last && h("span.fs-note", {}, ` in ${last}`)];
}

// A link that shows the edge in the kernel that reads it. From a kernel's own point of `view`, it
// names only the other end.
export function edgePlace(session, decision, view = null) {
  const { producer, consumer, fused, ends } = decision;
  const [from, to] = ends[0].map((k) => session.program.kernels[k]);
  const kernel = ends[0][1];
  const wanted = { nodes: [producer, consumer], kernel, decision };
  const label = fused
    ? kernelName(to)
    : to.distinct === view?.distinct
      ? ["from ", kernelName(from)]
      : [view ? "to " : [kernelName(from), " → "], kernelName(to)];
  return button(label, () => session.explore({ kernel, wanted }), {
    class: "fs-link fs-wrapped",
    "data-id": `show ${producer} → ${consumer}`,
    title: "Show this edge in the graph",
  });
}
