// Editing a kernel: a textarea over highlighted lines, with faults on their lines.
//
// Text that is typed and not yet compiled is a draft. Only the user discards one.

import { codeLine } from "../code.js";
import { bringIntoView, button, copyButton, fill, h, labelled, region, table } from "../dom.js";
import { delta, duration, percent, size, whole } from "../format.js";
import { isRunning, jobControl, verdict } from "../jobs.js";

const RESOURCES = [
  ["Registers", "registers", whole],
  ["Instructions", "instructions", whole],
  ["Occupancy", "occupancy", percent, true],
  ["Local memory", "local_bytes", size],
  ["Shared memory", "shared_bytes", size],
];

export class EditTab {
  #view;
  #painted = [];

  constructor(session) {
    this.session = session;
    const oninput = () => this.#keepDraft();
    this.area = h("textarea", {
      "aria-label": "Kernel source",
      spellcheck: "false",
      wrap: "off",
      autocapitalize: "off",
      oninput,
    });
    this.lines = h(".fs-lines", { "aria-hidden": "true" });
    this.scroller = h(".fs-code.fs-scroll", {}, h(".fs-editor", {}, this.lines, this.area));
    [this.grid, this.block] = ["grid", "block"].map((name) =>
      h("input.fs-mono", { "aria-label": name, size: 11, oninput }),
    );
    this.actions = region("span.fs-group");
    this.warnings = region("div");
    this.outcome = region("div");
    this.check = jobControl(session, "check", "Check");
    this.race = jobControl(session, "race", "Time both");
    this.element = h(
      ".fs-panes.fs-edit",
      { onkeydown: (event) => this.#press(event) },
      h(
        "section.fs-pane",
        {},
        h(
          "header",
          {},
          this.actions,
          h("span.fs-grow"),
          labelled("grid", this.grid),
          labelled("block", this.block),
        ),
        this.scroller,
      ),
      h("aside.fs-scroll", {}, this.warnings, this.check, this.outcome, this.race),
    );
  }

  refresh() {
    const { session } = this;
    const { launch, kernel, drafts, jobs } = session;
    const view = launch && session.view(`kernel/${kernel}`);
    const editable = view?.source != null;
    const draft = drafts.get(launch?.name);
    for (const control of [this.area, this.grid, this.block]) control.readOnly = !editable;
    if (view && this.#view !== view) this.#open(view, draft);

    const edited = launch?.edited;
    const now = editable ? session.view(`resources/${kernel}`) : null;
    const original = edited ? session.view(`original/${kernel}`) : now;
    const findings =
      jobs.check?.result?.findings.filter((each) => each.kernel === launch?.name) ?? [];
    const faults = findings.length ? findings : now?.finding ? [now.finding] : [];
    this.#paint(faults, [view, this.area.value, jobs.check?.status, now]);

    this.actions.show([view, Boolean(draft)], () => [
      button("Compile and check", () => this.#compile(), {
        class: "fs-primary",
        disabled: !editable,
        title: "Ctrl+Enter",
      }),
      draft && button("Discard draft", () => this.#discard(launch.name)),
      !draft &&
        edited &&
        button("Back to the original", () => session.ask("revert", { kernel: launch.name })),
    ]);
    this.warnings.show([view, drafts.size, draft?.base], () => this.#warnings(view, draft));
    this.outcome.show(
      [view, Boolean(draft), now, original, jobs.check?.status, jobs.race?.status],
      () =>
        editable
          ? this.#outcome(faults, draft, now, original)
          : h("p", {}, view && "A library call has no source to edit."),
    );
    this.check.refresh();
    this.check.hidden = !isRunning(jobs.check) && jobs.check?.status !== "failed";
    this.race.refresh();
    this.race.hidden = !edited || !session.state.on_gpu;
  }

  #open(view, draft) {
    const { launch } = this.session;
    const text = draft?.text ?? view.source ?? "";
    const moved = this.area.value !== text;
    this.#view = view;
    if (moved) this.area.value = text;
    this.grid.value = draft?.grid ?? launch.grid.join(", ");
    this.block.value = draft?.block ?? launch.block.join(", ");
    if (!moved) return;
    // Starts at the kernel itself, below its helpers.
    const start = Math.max(0, text.indexOf('extern "C"'));
    const above = text.slice(0, start).split("\n").length - 2;
    this.area.setSelectionRange(start, start);
    requestAnimationFrame(
      () => (this.scroller.scrollTop = this.lines.children[above]?.offsetTop ?? 0),
    );
  }

  // Lines that Python has highlighted keep their colours, and are the only ones that faults follow.
  #paint(faults, dependencies) {
    if (dependencies.every((each, k) => each === this.#painted[k]) || !this.#view) return;
    this.#painted = dependencies;
    const compiled = (this.#view.source ?? "").split("\n");
    const known = new Map(compiled.map((text, k) => [text, this.#view.lines[k] ?? ""]));
    const line = (text, k) => {
      const fault = faults.find((each) => each.line === k + 1 && compiled[k] === text);
      const element = codeLine({
        number: k + 1,
        html: known.get(text) ?? "",
        mark: fault && "fault",
        tag: fault?.message,
      });
      if (!known.has(text)) element.firstChild.textContent = text;
      element.classList.toggle("fs-changed", !known.has(text));
      return element;
    };
    fill(this.lines, this.area.value.split("\n").map(line));
    const marked = [...this.lines.querySelectorAll("[data-mark]")];
    if (this.area.value === this.#view.source) bringIntoView(this.scroller, marked.slice(0, 1));
  }

  #keepDraft() {
    const { drafts, launch } = this.session;
    const base = drafts.get(launch.name)?.base ?? this.#view.source;
    const draft = { text: this.area.value, grid: this.grid.value, block: this.block.value, base };
    const same =
      draft.text === this.#view.source &&
      draft.grid === launch.grid.join(", ") &&
      draft.block === launch.block.join(", ");
    if (same) drafts.delete(launch.name);
    else drafts.set(launch.name, draft);
    this.session.redraw();
  }

  #discard(name) {
    this.session.drafts.delete(name);
    this.#view = null;
    this.session.redraw();
  }

  async #compile() {
    const { session } = this;
    const details = {
      kernel: session.launch.name,
      source: this.area.value,
      grid: this.grid.value,
      block: this.block.value,
    };
    const sent = session.drafts.get(details.kernel);
    if ((await session.ask("edit", details)).error) return;
    const draft = session.drafts.get(details.kernel);
    if (draft === sent) session.drafts.delete(details.kernel);
    else if (draft) draft.base = details.source;
    session.redraw();
  }

  #press(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || this.area.readOnly) return;
    event.preventDefault();
    this.#compile();
  }

  #warnings(view, draft) {
    const { drafts, program } = this.session;
    const orphans = [...drafts].filter(
      ([name]) => !program.kernels.some((each) => each.name === name),
    );
    return [
      view &&
        draft &&
        ![draft.base, draft.text].includes(view.source) &&
        h(
          "p.fs-notice",
          {},
          "The kernel has changed since you began this draft. Your text is kept, but its parameters may no longer fit.",
        ),
      orphans.map(([name, { text }]) =>
        h(
          "p.fs-notice",
          {},
          `${name} is gone, but your draft of it is kept. Undo brings it back. `,
          copyButton(`Copy the draft of ${name}`, () => text),
          button("Discard", () => this.#discard(name)),
        ),
      ),
    ];
  }

  #outcome(faults, draft, now, original) {
    const { launch, jobs } = this.session;
    const check = jobs.check?.result;
    const jump = (line) => () =>
      bringIntoView(this.scroller, [this.lines.children[line - 1]].filter(Boolean));
    const fault = ({ line, message }) =>
      h(
        "li",
        {},
        line != null && [button(`Line ${line}`, jump(line), { class: "fs-link" }), ": "],
        message,
      );
    const row = ([label, name, format, moreIsBetter]) => [
      label,
      format(original?.[name]),
      launch.edited
        ? [format(now?.[name]), delta(now?.[name], original?.[name], format, moreIsBetter)]
        : "–",
    ];
    const race = jobs.race?.result?.[launch.name];
    const timed = race && [
      "Time, measured",
      duration(race.original),
      [duration(race.edited), delta(race.edited, race.original, duration)],
    ];
    const elsewhere = check?.findings.filter((each) => each.kernel !== launch.name) ?? [];
    return [
      draft && h("p.fs-note", {}, "Not compiled yet. What follows is about the last compile."),
      !draft &&
        !launch.edited &&
        h("p.fs-note", {}, "Change any line, then compile. Keep the kernel's name and parameters."),
      check && h("p", {}, verdict(check)),
      h(
        "ul.fs-faults",
        {},
        faults.map(fault),
        elsewhere.map((each) => h("li", {}, `${each.kernel}: ${each.message}`)),
      ),
      check?.rows
        .filter((each) => !each.ok && each.wrong != null)
        .map((each) => h("p", {}, `${each.output}: ${each.note}`)),
      now?.error && !now.finding
        ? h("p.fs-note", {}, now.error)
        : table(
            ["", ["Original", "fs-right"], ["Yours", "fs-right"]],
            [...RESOURCES.map(row), ...(timed ? [timed] : [])],
          ),
      launch.edited &&
        !this.session.state.on_gpu &&
        h("p.fs-note", {}, "Only a GPU can time an edited kernel."),
    ];
  }
}
