// The bar with a field for each run-time size.

import { button, h, labelled, region } from "./dom.js";
import { counted, launched } from "./format.js";

const NARROWEST_FIELD = 5; // characters

// The fields last through every change, so that the answer to one never disturbs typing in the
// next. A refused value stays and is sent again with the others, since sizes may be tied together.
class SizeFields {
  element = region(".fs-parts");
  #asked = 0;
  #refusedAt = null; // the state in which the values were last refused

  constructor(session) {
    this.session = session;
  }

  get #inputs() {
    return [...this.element.querySelectorAll("input")];
  }

  refresh() {
    const { named } = this.session.program.sizes;
    const names = named.map((each) => each.name);
    this.element.show(names, () => names.map((name) => labelled(name, this.#input(name))));
    this.#inputs.forEach((input, k) => {
      const isSettled = !this.#asked && input.value === input.defaultValue;
      const now = String(named[k].value);
      if (isSettled && this.#refusedAt !== this.session.state && input.value !== now)
        input.value = input.defaultValue = now;
      input.setAttribute("aria-invalid", isSettled && input.value !== now);
      input.style.setProperty("--digits", Math.max(NARROWEST_FIELD, input.value.length));
    });
  }

  #input(name) {
    const keys = { Enter: () => this.#submit(), Escape: () => this.#restore() };
    return h("input", {
      type: "text",
      inputmode: "numeric",
      autocomplete: "off",
      name,
      disabled: !this.session.live,
      oninput: () => this.refresh(),
      onblur: ({ target }) => target.value !== target.defaultValue && this.#submit(),
      onkeydown: ({ key }) => keys[key]?.(),
    });
  }

  async #submit() {
    const typed = this.#inputs.map((input) => [input.name, (input.defaultValue = input.value)]);
    this.#asked++;
    const { error } = await this.session.ask("resize", { sizes: Object.fromEntries(typed) });
    this.#asked--;
    this.#refusedAt = error ? this.session.state : null;
    this.refresh();
  }

  #restore() {
    for (const input of this.#inputs) input.defaultValue = input.value;
    this.#refusedAt = null;
    this.session.set({ notice: null });
  }
}

export function sizesBar(session) {
  const [fields, notes] = [new SizeFields(session), region(".fs-parts")];
  const parts = [fields.element, notes];
  const element = h(".fs-bar.fs-sizes", { role: "group", "aria-label": "Sizes" }, parts);
  element.refresh = () => {
    const { sizes } = session.program;
    element.hidden = !sizes;
    if (!sizes) return;
    fields.refresh();
    notes.show([sizes], () => sizeNotes(session));
  };
  return element;
}

function sizeNotes(session) {
  const { live, program } = session;
  const { named, guards, drawn, left_out: leftOut, is_example: isExample } = program.sizes;
  const example = Object.fromEntries(named.map((each) => [each.name, each.example]));
  const note = [
    live ? isExample && "Compiled for these sizes." : "The sizes that it was saved at.",
    leftOut > 0 && `${launched(leftOut)} with no work ${leftOut > 1 ? "are" : "is"} left out.`,
    drawn && `Data for ${drawn} is drawn at random.`,
  ]
    .filter(Boolean)
    .join(" ");
  return [
    h("span.fs-note.fs-grow", { title: note }, note),
    h(
      "span.fs-group",
      {},
      live &&
        !isExample && [
          button("Back to the example", () => session.ask("resize", { sizes: example })),
          button("Compile for these", () => session.ask("recompile"), {
            title: "Make these sizes the example, for which fusion and schedules are chosen",
          }),
        ],
      button(
        guards.length ? counted(guards.length, "guard") : "No guards",
        () => session.set({ tab: "Sizes" }),
        { class: "fs-link", title: guards.map((each) => each.text).join("\n") || null },
      ),
    ),
  ];
}

// Which of its variants a launch is.
export function variantLink(session, { variant }) {
  if (!variant || variant.count < 2) return null;
  return button(`${variant.name} variant`, () => session.set({ tab: "Sizes" }), {
    class: "fs-link",
    title: `One of ${variant.count}. ${variant.purpose}`,
    "data-id": "variant",
  });
}
