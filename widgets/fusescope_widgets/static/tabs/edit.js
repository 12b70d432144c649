// Editing a kernel: a textarea over highlighted lines, with faults on their lines.
//
// Text that is typed and not yet compiled is a draft. Only the user discards one. It is filed
// under its kernel's ops, because a cut can give the kernel's name to another.

import { codeLine } from "../code.js";
import { bringIntoView, button, copyButton, fill, h, labelled, region, table } from "../dom.js";
import { boundBy, estimatedChange, isBound } from "../estimate.js";
import { amount, cell, delta, duration, percent, size, whole } from "../format.js";
import { dedent, indent } from "../indent.js";
import { isRunning, jobControl, verdict } from "../jobs.js";
import { adviceList } from "../profile.js";

const RESOURCES = [
  ["Registers", "registers", whole],
  ["Instructions", "instructions", whole],
  ["Occupancy", "occupancy", percent, true],
  ["Local memory", "local_bytes", size],
  ["Shared memory", "shared_bytes", size],
];
const COUNTED = [
  ["Load sectors", "load_sectors", amount],
  ["Store sectors", "store_sectors", amount],
  ["Wavefronts", "shared_wavefronts", amount],
  ["DRAM", "dram_bytes", size],
  ["Inst. executed", "instructions", amount],
  ["Active lanes", "active_lanes", cell, true],
];

// The draft, for a kernel that may have been numbered anew since it was typed.
function renamedDraft(draft, kernel) {
  if (!draft || draft.kernel === kernel) return draft;
  const rename = (text) => text.replace(/\w+/g, (word) => (word === draft.kernel ? kernel : word));
  return { ...draft, kernel, text: rename(draft.text), base: rename(draft.base) };
}

export class EditTab {
  #view;
  #typed; // the draft that the fields hold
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
      onkeydown: (event) => this.#pressInText(event),
    });
    this.lines = h(".fs-lines", { "aria-hidden": "true" });
    this.scroller = h(".fs-code.fs-scroll", {}, h(".fs-editor", {}, this.lines, this.area));
    [this.grid, this.block] = ["grid", "block"].map((name) =>
      h("input.fs-mono", { "aria-label": name, size: 11, oninput }),
    );
    this.shared = h("input.fs-mono", { "aria-label": "shared bytes", size: 6, oninput });
    this.actions = region("span.fs-group");
    this.warnings = region("div");
    this.outcome = region("div");
    this.profile = region("div");
    this.resources = region("div");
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
          h(
            "span.fs-group",
            {},
            labelled("grid", this.grid),
            labelled("block", this.block),
            labelled("shared bytes", this.shared),
          ),
        ),
        this.scroller,
      ),
      h(
        "aside.fs-scroll",
        {},
        [this.warnings, this.check, this.outcome],
        [this.profile, this.resources, this.race],
      ),
    );
  }

  get #key() {
    return this.session.state.keys[this.session.kernel];
  }

  get #draft() {
    return renamedDraft(this.session.drafts[this.#key], this.session.launch?.name);
  }

  refresh() {
    const { session } = this;
    const { launch, kernel, drafts, jobs, live } = session;
    const view = launch && session.view(`kernel/${kernel}`);
    const editable = view?.source != null;
    const draft = this.#draft;
    for (const field of [this.area, this.grid]) field.readOnly = !editable || !live;
    for (const field of [this.block, this.shared])
      field.readOnly = this.area.readOnly || launch.language === "Triton"; // which chooses them
    if (view && (this.#view !== view || this.#typed !== drafts[this.#key])) this.#open(view, draft);

    const edited = launch?.edited;
    const now = editable ? session.view(`resources/${kernel}`) : null;
    const original = edited ? session.view(`original/${kernel}`) : now;
    const findings =
      jobs.check?.result?.findings.filter((each) => each.kernel === launch?.name) ?? [];
    const faults = findings.length ? findings : now?.finding ? [now.finding] : [];
    this.#paint(faults, [view, this.area.value, jobs.check?.status, now]);

    this.actions.show([view, Boolean(draft), session.every], () => [
      button(this.#compileLabel(), () => this.#compile(), {
        class: "fs-primary",
        disabled: !editable || !live,
        title: "Ctrl+Enter",
      }),
      draft && live && button("Discard draft", () => session.keepDraft(this.#key, null)),
      draft && !live && copyButton("Copy the draft", () => this.area.value),
      !draft &&
        live &&
        edited &&
        button("Back to the original", () =>
          session.ask("revert", { kernel: launch.name, every: session.every }),
        ),
    ]);
    this.warnings.show([view, Object.keys(drafts).join(), draft?.base], () =>
      this.#warnings(view, draft),
    );
    this.outcome.show([view, Boolean(draft), now, jobs.check?.status], () =>
      editable
        ? this.#outcome(faults, draft)
        : h("p", {}, view && (view.error ?? "A library call has no source to edit.")),
    );
    const profiled = editable && session.program.for_gpu && !now?.finding;
    const profile = profiled ? session.view(`profile/${kernel}`) : null;
    const unedited = edited && profile ? session.view(`original_profile/${kernel}`) : null;
    this.profile.show([profile, unedited], () => profiled && this.#profile(profile, unedited));
    this.resources.show(
      [view, now, original, jobs.race?.status],
      () => editable && this.#resources(now, original),
    );
    this.check.refresh();
    const isUnchecked = session.program.model && edited && !jobs.check?.result;
    this.check.hidden =
      !live || !(isUnchecked || isRunning(jobs.check) || jobs.check?.status === "failed");
    this.race.refresh();
    this.race.hidden = !live || !edited || !session.state.on_gpu;
  }

  // A model is checked only on request.
  #compileLabel() {
    const { program, launch, every } = this.session;
    const launches = every && launch?.siblings > 1 ? ` for all ${launch.siblings}` : "";
    return program.model ? `Compile${launches}` : "Compile and check";
  }

  #open(view, draft) {
    const { launch } = this.session;
    const text = draft?.text ?? view.source ?? "";
    const moved = this.area.value !== text;
    this.#view = view;
    this.#typed = this.session.drafts[this.#key];
    if (moved) this.area.value = text;
    this.grid.value = draft?.grid ?? launch.grid.join(", ");
    this.block.value = draft?.block ?? launch.block.join(", ");
    this.shared.value = draft?.shared ?? launch.shared_bytes;
    if (!moved) return;
    // Starts at the kernel itself, below its helpers.
    const name = launch.entry.replace(/<.*/, "").split("::").at(-1).replaceAll("$", "\\$");
    const head = new RegExp(`^.*(__global__|\\.entry|def )[^;{]*\\b${name}\\b`, "m");
    const start = Math.max(0, text.search(head));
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
    const known = new Map(compiled.map((text, k) => [text, this.#view.lines?.[k] ?? ""]));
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
    const { launch } = this.session;
    const draft = {
      kernel: launch.name,
      text: this.area.value,
      grid: this.grid.value,
      block: this.block.value,
      shared: this.shared.value,
      base: this.#draft?.base ?? this.#view.source,
    };
    const same =
      draft.text === this.#view.source &&
      draft.grid === launch.grid.join(", ") &&
      draft.block === launch.block.join(", ") &&
      draft.shared === String(launch.shared_bytes);
    this.#typed = same ? undefined : draft;
    this.session.keepDraft(this.#key, this.#typed);
  }

  #compile() {
    const { session } = this;
    const details = {
      kernel: session.launch.name,
      source: this.area.value,
      grid: this.grid.value,
      block: this.block.value,
      shared: this.shared.value,
      every: session.every,
    };
    const key = this.#key;
    const sent = session.drafts[key];
    // What was typed while it compiled is still a draft.
    session.ask("edit", details, () => {
      const draft = session.drafts[key];
      if (draft) session.keepDraft(key, draft === sent ? null : { ...draft, base: details.source });
    });
  }

  #pressInText(event) {
    if (this.area.readOnly || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Tab") (event.shiftKey ? dedent : indent)(this.area);
    else if (event.key === "Escape") this.actions.querySelector("button").focus();
    else return;
    event.preventDefault();
  }

  #press(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || this.area.readOnly) return;
    event.preventDefault();
    this.#compile();
  }

  #warnings(view, draft) {
    const { session } = this;
    const orphans = Object.entries(session.drafts).filter(
      ([key]) => !session.state.keys.includes(key),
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
      orphans.map(([key, { kernel, text }]) =>
        h(
          "p.fs-notice",
          {},
          `Your draft of ${kernel} is kept, but its ops are no longer one kernel. It comes back when they are. `,
          copyButton(`Copy the draft of ${kernel}`, () => text),
          session.live && button("Discard", () => session.keepDraft(key, null)),
        ),
      ),
    ];
  }

  #jump(line) {
    bringIntoView(this.scroller, [this.lines.children[line - 1]].filter(Boolean));
  }

  #outcome(faults, draft) {
    const { launch, jobs } = this.session;
    const check = jobs.check?.result;
    const fault = ({ line, message }) =>
      h(
        "li",
        {},
        line != null && [
          button(`Line ${line}`, () => this.#jump(line), { class: "fs-link" }),
          ": ",
        ],
        message,
      );
    const elsewhere = check?.findings.filter((each) => each.kernel !== launch.name) ?? [];
    return [
      draft && h("p.fs-note", {}, "Not compiled yet. The results below are from the last compile."),
      !draft &&
        !launch.edited &&
        h(
          "p.fs-note",
          {},
          "Change any line, then compile. Keep the kernel's name and parameters. ",
          "Tab indents, and Escape leaves the text.",
        ),
      check && h("p", {}, verdict(check)),
      !jobs.check &&
        launch.edited &&
        this.session.program.model &&
        h("p.fs-note", {}, "The edit's results are not checked yet. Check runs the whole model."),
      h(
        "ul.fs-faults",
        {},
        faults.map(fault),
        elsewhere.map((each) => h("li", {}, `${each.kernel}: ${each.message}`)),
      ),
      check?.rows
        .filter((each) => !each.ok && each.wrong != null)
        .map((each) => h("p", {}, `${each.output}: ${each.note}`)),
      launch.kind === "loaded" && check?.notes.map((note) => h("p.fs-note", {}, note)),
    ];
  }

  // The roofline knows only the original's bytes and flops, so it says nothing of an edit.
  #profile(profile, unedited) {
    if (!profile) return h("p.fs-note", {}, "Profiling…");
    if (profile.error) return h("p.fs-note", {}, profile.error);
    if (isBound(profile))
      return h("p.fs-note", {}, "This text has no estimate of its own. ", profile.note);
    const original = this.session.launch.edited ? unedited : profile;
    const change = estimatedChange(profile, unedited);
    const counters = COUNTED.filter(([, name]) => profile[name] || original?.[name]);
    return [
      h("p", {}, "Estimated: ", change, `, bound by ${boundBy(profile)}`),
      adviceList(profile.advice, (line) => this.#jump(line)),
      this.#against(
        "Counted",
        counters.map((each) => this.#row(each, profile, original)),
      ),
    ];
  }

  #row([label, name, format, moreIsBetter], yours, original) {
    const change = delta(yours?.[name], original?.[name], format, moreIsBetter);
    const own = this.session.launch.edited ? [format(yours?.[name]), change] : "–";
    return [label, format(original?.[name]), own];
  }

  #against(heading, rows) {
    return table([heading, ["Original", "fs-right"], ["Yours", "fs-right"]], rows);
  }

  #resources(now, original) {
    const { launch, jobs } = this.session;
    if (now?.error && !now.finding) return h("p.fs-note", {}, now.error);
    const race = jobs.race?.result?.[launch.name];
    const timed = race && [
      "Time, measured",
      duration(race.original),
      [
        duration(race.edited),
        race.reliable ? delta(race.edited, race.original, duration) : " (unreliable)",
      ],
    ];
    const rows = RESOURCES.map((each) => this.#row(each, now, original));
    return this.#against("Compiled", timed ? [...rows, timed] : rows);
  }
}
