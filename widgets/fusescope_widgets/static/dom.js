// Building elements. Strings always become text nodes, so a user's names stay text.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "circle", "line", "text", "title"]);

// h("button.fs-primary", {onclick}, "Run"). Children that are null or false are left out.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

// An element that is filled again only when what it shows has changed, and that keeps the focus.
export function region(selector, attributes) {
  const element = h(selector, attributes);
  let shown = null;
  element.show = (dependencies, children) => {
    if (shown?.length === dependencies.length && shown.every((v, k) => v === dependencies[k]))
      return;
    shown = dependencies;
    const focused = element.contains(document.activeElement) ? document.activeElement : null;
    fill(element, children());
    if (!focused) return;
    const same = [...element.querySelectorAll("[data-id]:enabled")].find(
      (control) => control.dataset.id === focused.dataset.id,
    );
    (same ?? element.closest(".fs-root"))?.focus({ preventScroll: true });
  };
  return element;
}

// The second click of a double click, which would land on whatever the first has put there.
export const isRepeat = (event) => event.detail > 1;

let lastPressed = null;

// A double click does not go on to a button that has taken the first one's place, such as Cancel.
export function button(label, action, attributes = {}) {
  const id = attributes["aria-label"] ?? label;
  const title = attributes["aria-label"];
  const onclick = (event) => {
    if (isRepeat(event) && id !== lastPressed) return;
    lastPressed = id;
    action(event);
  };
  return h("button", { type: "button", "data-id": id, title, onclick, ...attributes }, label);
}

const ICONS = {
  previous: "M10 3.5 5.5 8 10 12.5",
  next: "M6 3.5 10.5 8 6 12.5",
  play: "M5 3.2v9.6L12.5 8z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  undo: "M6 3 3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H7",
  redo: "M10 3l3 3-3 3M13 6H6.5a3.5 3.5 0 0 0 0 7H9",
  plus: "M8 4v8M4 8h8",
  minus: "M4 8h8",
  fit: "M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3",
  widen: "M9.5 3H13v3.5M13 3 9 7M6.5 13H3V9.5M3 13l4-4",
  narrow: "M12.5 7H9V3.5M9 7l4-4M3.5 9H7v3.5M7 9l-4 4",
  close: "M4 4l8 8M12 4l-8 8",
};

export function icon(name) {
  return h(
    "svg.fs-icon",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: ICONS[name] }),
  );
}

export function iconButton(name, label, onclick, attributes = {}) {
  return button(icon(name), onclick, { class: "fs-quiet", "aria-label": label, ...attributes });
}

// `choices` holds values, or pairs of a value and its label.
export function select(label, choices, current, onchange, attributes = {}) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  const options = pairs.map(([value, text]) =>
    h("option", { selected: value === current }, String(text)),
  );
  const changed = (event) => onchange(pairs[event.target.selectedIndex][0]);
  return h(
    "select",
    { "aria-label": label, "data-id": label, onchange: changed, ...attributes },
    options,
  );
}

export function labelled(text, control) {
  return h("label.fs-field", {}, h("span", {}, text), control);
}

// Each column is a heading, or a pair of a heading and a class for its cells.
export function table(columns, rows) {
  const parts = columns.map((column) => (Array.isArray(column) ? column : [column, null]));
  const heading = parts.map(([text, name]) => h("th", { class: name, scope: "col" }, text));
  const row = (cells) =>
    h(
      "tr",
      {},
      cells.map((cell, k) => h("td", { class: parts[k][1], "data-heading": parts[k][0] }, cell)),
    );
  return h(
    "table.fs-table",
    {},
    h("thead", {}, h("tr", {}, heading)),
    h("tbody", {}, rows.map(row)),
  );
}

// What stands in for a view that has not come, or was refused.
export function placeholder(view, waiting) {
  return h(view?.error ? "p.fs-empty.fs-refused" : "p.fs-empty", {}, view?.error ?? waiting);
}

// Scrolls one pane, and never the notebook around it.
export function bringIntoView(scroller, elements, margin = 24) {
  if (!elements.length) return;
  const port = scroller.getBoundingClientRect();
  const [first, last] = [elements[0], elements.at(-1)].map((each) => each.getBoundingClientRect());
  if (first.top < port.top || last.bottom > port.top + scroller.clientHeight) {
    const span = last.bottom - first.top;
    const room = span < scroller.clientHeight ? (scroller.clientHeight - span) / 2 : margin;
    scroller.scrollTop += first.top - port.top - room;
  }
  if (!(elements[0] instanceof SVGElement)) return;
  if (first.left < port.left || (first.right > port.right && first.width < port.width)) {
    scroller.scrollLeft += first.left - port.left - Math.max(0, port.width - first.width) / 2;
  }
}

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

export function copyButton(label, text) {
  const element = button("Copy", copy, { "aria-label": label });
  async function copy() {
    try {
      await navigator.clipboard.writeText(text());
    } catch {
      // Pages served over plain HTTP have no clipboard API.
      const area = h("textarea.fs-unseen", {}, text());
      element.after(area);
      area.select();
      document.execCommand("copy");
      area.remove();
      element.focus();
    }
    element.textContent = "Copied";
    setTimeout(() => (element.textContent = "Copy"), 1200);
  }
  return element;
}
