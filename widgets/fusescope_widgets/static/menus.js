// Choosing a kernel. A model offers its distinct kernels, and then the launches of the one chosen.

import { h, select } from "./dom.js";

const LONGEST_PATH = 44; // characters

// The end of a path says the most. It is cut between two names if it can be.
export const pathTail = (path, most = LONGEST_PATH) =>
  path.length > most ? `…${path.slice(1 - most).replace(/^[^.]*\.(?=.)/, "")}` : path;

// The modules that run a kernel, as the first and the number of others.
export function firstModule(modules) {
  const [first, ...others] = modules.split(", ");
  return others.length ? `${first} +${others.length}` : first;
}

// `entries` are pairs of a launch's position and its label. An option's value is the launch's name.
function launchMenu(session, label, entries, current) {
  const menu = select(label, entries, current, (kernel) => session.set({ kernel, step: null }));
  entries.forEach(([k], at) => (menu.options[at].value = session.program.kernels[k].name));
  menu.title = menu.selectedOptions[0].text;
  return menu;
}

export function kernelMenus(session, label) {
  const { program, kernel, launch } = session;
  const titled = ({ title, edited }) => title + (edited ? " (edited)" : "");
  if (!program.model) {
    const entries = program.kernels.map((each, k) => [k, `${each.name}: ${titled(each)}`]);
    return launchMenu(session, label, entries, kernel);
  }
  const kernels = program.distinct.map(({ launches, module }) => {
    const first = program.kernels[launches[0]];
    const count = launches.length > 1 ? ` ×${launches.length}` : "";
    return [
      launches[0],
      `${titled(first)}${count} · ${pathTail(firstModule(module) || first.name, 36)}`,
    ];
  });
  const { launches } = program.distinct[launch.distinct];
  const places = launches.map((k, at) => {
    const { name, module } = program.kernels[k];
    return [k, `${at + 1}/${launches.length} · ${pathTail(module || name, 36)}`];
  });
  return [
    launchMenu(session, label, kernels, launches[0]),
    launches.length > 1 && launchMenu(session, "Launch", places, kernel),
  ];
}

// Whether a schedule, an edit or a cut goes to all the launches of the kernel.
export function everySwitch(session) {
  const { launch, live, every } = session;
  if (!live || launch.siblings < 2) return null;
  const onchange = ({ target }) => session.set({ every: target.checked });
  return h(
    "label.fs-field",
    { title: "A schedule, an edit or a cut goes to every launch of this kernel" },
    h("input", { type: "checkbox", checked: every, "data-id": "every", onchange }),
    `Change all ${launch.siblings}`,
  );
}
