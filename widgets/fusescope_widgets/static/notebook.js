// The explorer as an anywidget. Questions go to Python as messages, and state comes back as traits.

import { Explorer } from "./explorer.js";
import { catchUpSnapshots, connectionTest, snapshotHider } from "./host.js";
import { Link } from "./link.js";
import { ComparisonView } from "./pair/comparison.js";

async function render({ model, el }) {
  const link = new Link(model, await connectionTest(model), () => explorer.refresh());
  const explorer = new (link.state().is_pair ? ComparisonView : Explorer)(link);
  const listeners = {
    "change:_state": () => explorer.reload(),
    "change:_jobs": () => explorer.refresh(),
    "change:_drafts": () => explorer.refresh(),
    "change:_snapshot_version": () => catchUpSnapshots(model, link),
    "msg:custom": (message, buffers) => link.receive(message, buffers),
  };
  for (const [name, listener] of Object.entries(listeners)) model.on(name, listener);
  el.append(explorer.element, snapshotHider(model));
  catchUpSnapshots(model, link);
  return () => {
    for (const [name, listener] of Object.entries(listeners)) model.off(name, listener);
    link.close();
    explorer.close();
  };
}

export default { render };
