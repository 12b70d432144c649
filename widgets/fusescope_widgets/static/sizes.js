// The bar with a field for each run-time size.

import { button, h, labelled, region } from "./dom.js";
import { counted, launched } from "./format.js";

const NARROWEST_FIELD = 5; // characters

// The fields last through every change, so that the answer to one never disturbs typing in the next.
function sizeField(session, name) {
  let asked = 0;
  const current = () => session.program.sizes.named.find((each) => each.name === name).value;
  const show = (text) => {
    input.value = input.defaultValue = text;
    fit();
  };
  const fit = () => input.style.setProperty("--digits", Math.max(NARROWEST_FIELD, input.value.length));
  const submit = async () => {
    if (input.value === input.defaultValue) return;
    input.defaultValue = input.value;
    asked++;
    await session.ask("resize", { sizes: { [name]: input.value } });
    asked--;
    field.refresh();
  };
  const input = h("input", {
    type: "text",
    inputmode: "numeric",
    autocomplete: "off",
    "aria-label": name,
    disabled: !session.live,
    oninput: fit,
    onblur: submit,
    onkeydown: ({ key }) => (key === "Enter" ? submit() : key === "Escape" && show(current())),
  });
  const field = labelled(name, input);
  field.refresh = () => {
    const isBeingTyped = input.value !== input.defaultValue;
    if (!asked && !isBeingTyped && input.value !== String(current())) show(current());
  };
  return field;
}

export function sizesBar(session) {
  const [fields, notes] = [region(".fs-parts"), region(".fs-parts")];
  const element = h(".fs-bar.fs-sizes", { role: "group", "aria-label": "Sizes" }, fields, notes);
  element.refresh = () => {
    const { sizes } = session.program;
    element.hidden = !sizes;
    if (!sizes) return;
    const names = sizes.named.map((each) => each.name);
    fields.show(names, () => names.map((name) => sizeField(session, name)));
    for (const field of fields.children) field.refresh();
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
