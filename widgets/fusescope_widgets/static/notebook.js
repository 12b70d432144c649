// The explorer as an anywidget. Questions go to Python as messages, and state comes back as traits.

import { Explorer } from "./explorer.js";

function render({ model, el }) {
  const view = Math.random().toString(36).slice(2); // one model may be shown in several places
  const waiting = new Map();
  let sent = 0;
  const explorer = new Explorer({
    live: true,
    state: () => model.get("_state"),
    jobs: (revision) => (model.get("_jobs").revision === revision ? model.get("_jobs").jobs : {}),
    send: (message) =>
      new Promise((resolve) => {
        const id = `${view}/${sent++}`;
        waiting.set(id, resolve);
        model.send({ ...message, id });
      }),
  });
  const listeners = {
    "change:_state": () => explorer.reload(),
    "change:_jobs": () => explorer.refresh(),
    "msg:custom": ({ id, answer }, buffers) => {
      waiting.get(id)?.(buffers?.length ? { ...answer, file: buffers[0] } : answer);
      waiting.delete(id);
    },
  };
  for (const [name, listener] of Object.entries(listeners)) model.on(name, listener);
  el.append(explorer.element);
  return () => {
    for (const [name, listener] of Object.entries(listeners)) model.off(name, listener);
    explorer.close();
  };
}

export default { render };
