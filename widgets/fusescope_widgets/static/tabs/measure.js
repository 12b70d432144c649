// Timings, resources, a kernel's profile, the roofline and errors. A measured figure is solid and
// names its device; an estimated one is hatched and starts with "≈", or "≥" for a lower bound.

import { costsOf } from "../costs.js";
import { bringIntoView, button, h, region, select, table } from "../dom.js";
import { boundBy, estimated, isAwaited, isBound } from "../estimate.js";
import { amount, cell, duration, percent, size, times, whole } from "../format.js";
import { isRunning, jobControl, verdict } from "../jobs.js";
import { kernelMenus, pathTail } from "../menus.js";
import { profileSheet } from "../profile.js";
import { roofline } from "../roofline.js";

const KERNELS_AT_ONCE = 12;
const MOST_NOTES = 3;
const right = (heading) => [heading, "fs-right"];
const unreliable = (row) =>
  row?.reliable === false && h("span.fs-worse", { title: row.note }, "unreliable");
const measured = (row) =>
  h(row?.reliable === false ? "span.fs-note" : "b", {}, duration(row?.median_ms));

export class MeasureTab {
  #shown = KERNELS_AT_ONCE;

  constructor(session) {
    this.session = session;
    this.controls = [
      ["benchmark", "Run the timings"],
      ["check", "Check"],
      ["tune", "Tune"],
    ].map((job) => jobControl(session, ...job));
    [this.timing, this.kernels, this.roofline, this.errors, this.tuning] = Array.from(
      { length: 5 },
      () => region("div"),
    );
    this.choice = region("span.fs-group");
    this.profile = region("div");
    const section = (title, control, content) =>
      h(
        "section",
        { "data-section": title },
        h("header", {}, h("h3", {}, title), control),
        content,
      );
    const [benchmark, check, tune] = this.controls;
    this.profileSection = section("Profile", this.choice, this.profile);
    this.element = h(
      ".fs-sheet.fs-scroll",
      {},
      section("Time", benchmark, this.timing),
      section("Kernels", null, this.kernels),
      this.profileSection,
      h(
        ".fs-pair",
        {},
        section("Roofline", null, this.roofline),
        section("Errors against float64", check, this.errors),
      ),
      session.live && section("Tuning", tune, this.tuning),
    );
  }

  refresh() {
    const { session } = this;
    const { program, jobs } = session;
    const [timed, checked, tuned] = [jobs.benchmark, jobs.check, jobs.tune].map(
      (job) => job?.result,
    );
    for (const control of this.controls) control.refresh();
    const estimates = session.view("estimates");
    const isEstimated = estimates && !isAwaited(session, estimates.total);
    const unfused = isEstimated ? session.view("unfused") : null;
    const listed = this.#launches().slice(0, this.#shown);
    const resources = listed.map((k) =>
      program.kernels[k].library ? null : session.view(`resources/${k}`),
    );
    const status = jobs.benchmark?.status;
    this.timing.show([program, estimates, unfused, status], () =>
      this.#timing(timed, estimates, unfused),
    );
    this.kernels.show([program, estimates, status, ...resources], () =>
      this.#kernels(timed, estimates, listed, resources),
    );
    this.#showProfile();
    this.roofline.show([estimates, status], () => this.#roofline(timed, estimates));
    this.errors.show([program, jobs.check?.status], () => this.#errors(checked));
    this.tuning.show([program, jobs.tune?.status], () => this.#tuning(tuned));
  }

  // A model is shown by one launch of each distinct kernel, the costliest first.
  #launches() {
    const { program } = this.session;
    if (!program.model) return [...program.kernels.keys()];
    return costsOf(this.session)
      .ranked()
      .map((each) => each.launches[0]);
  }

  // Before a run, the counted and estimated columns are already known.
  #timing(timed, estimates, unfused) {
    const { program, live, jobs } = this.session;
    const label = (row) =>
      row.variant === "fused" && !program.options.fuse ? "this program" : row.variant;
    const untimed = !live ? "–" : isRunning(jobs.benchmark) ? "timing…" : "not run yet";
    const fused = { launches: program.kernels.length, bytes: program.bytes };
    const unrun = (variant, counts, view) => {
      const awaited = program.for_gpu && (!view || isAwaited(this.session, view.total));
      return { variant, ...counts, ...view?.total, awaited, ms: awaited ? null : view?.total?.ms };
    };
    const run = (row) => {
      const total = (row.variant === "fused" ? estimates : unfused)?.total;
      const basis = total?.pending === false ? total.basis : "counted";
      return { ...row, ms: row.estimated_gpu_ms, basis };
    };
    const rows = timed?.variants.map(run) ?? [
      unrun("fused", fused, estimates),
      unrun("unfused", unfused, unfused),
    ];
    const { target } = program.options;
    const progress = live && estimates?.left ? `, ${whole(estimates.left)} left` : "";
    const estimate = (row) =>
      row.awaited ? h("span.fs-note", {}, "estimating…") : estimated(row);
    const bar = (kind, name, row, text) => {
      // A bar invites a comparison, so an unreliable time gets none.
      const length = (each) => (kind === "measured" && !each.reliable ? null : each[name]);
      const most = Math.max(...rows.map((each) => length(each) ?? 0));
      return h(
        ".fs-meter",
        {},
        h("span", {}, text),
        h(
          "div",
          {},
          length(row) != null &&
            h(`.fs-${kind}`, { style: `width: ${(100 * length(row)) / most}%` }),
        ),
      );
    };
    const withSpread = (row) =>
      row.median_ms == null
        ? "–"
        : [measured(row), h("small", {}, ` ±${duration(row.iqr_ms / 2)}`)];
    const notes = new Map();
    for (const row of rows.filter((each) => each.note))
      notes.set(row.note, [...(notes.get(row.note) ?? []), label(row)]);
    return [
      table(
        [
          "",
          right("Launches"),
          right("Moved"),
          [timed ? `Measured on the ${timed.on_gpu ? "GPU" : "CPU"}` : "Measured", "fs-wide"],
          right("Speedup"),
          [program.for_gpu ? `Estimated for ${target}${progress}` : "Estimated", "fs-wide"],
        ],
        rows.map((row) => [
          h("b", {}, label(row)),
          whole(row.launches),
          size(row.bytes),
          bar(
            "measured",
            "median_ms",
            row,
            timed ? withSpread(row) : h("span.fs-note", {}, untimed),
          ),
          unreliable(row) || times(row.speedup),
          bar("estimated", "ms", row, estimate(row)),
        ]),
      ),
      h(
        "p.fs-note",
        {},
        timed && `Measured on ${rows[0].device}: the median, ± half the interquartile range. `,
        program.for_gpu && "Estimates come from the time model, and are not measurements. ",
        program.kernels.some((each) => each.edited) && "Only the first row has your edits. ",
        rows.some((row) => !row.awaited && isBound(row)) &&
          "A figure with ≥ is only a lower bound, because some of its kernels were not counted.",
      ),
      estimates?.notes?.slice(0, MOST_NOTES).map((note) => h("p.fs-note", {}, note)),
      estimates?.error && h("p.fs-refused", {}, estimates.error),
      [...notes].map(([note, variants]) => h("p.fs-note", {}, `${variants.join(", ")}: ${note}`)),
    ];
  }

  #kernels(timed, estimates, listed, resources) {
    const { session } = this;
    const { kernels } = session.program;
    const { for_gpu: forGpu } = session.program;
    const estimate = (k) => {
      const own = estimates?.kernels?.[k];
      if (forGpu && (!estimates || isAwaited(session, own)))
        return [h("span.fs-note", {}, "…"), ""];
      if (!own) return ["–", "–"];
      const show = () => {
        session.set({ kernel: k, step: null });
        bringIntoView(this.element, [this.profileSection]);
      };
      const link = { class: "fs-link", "data-id": `profile ${k}`, title: "Show its profile" };
      return [
        estimated(own),
        [button(boundBy(own), show, link), own.advised > 0 && h("div.fs-worse", {}, "has advice")],
      ];
    };
    const place = ({ name, module, distinct }) => {
      const { length } = session.program.distinct[distinct].launches;
      const repeats = session.program.model && length > 1 ? `, one of ${length}` : "";
      return (session.program.model && module ? pathTail(module, 32) : name) + repeats;
    };
    const row = (k, compiled) => [
      [
        button(kernels[k].title, () => session.explore({ kernel: k }), {
          class: "fs-link",
          "data-id": `kernel ${k}`,
        }),
        h(".fs-kernel-place", { title: kernels[k].module }, place(kernels[k])),
      ],
      size(kernels[k].bytes),
      amount(kernels[k].flops),
      whole(compiled?.registers),
      percent(compiled?.occupancy),
      size(compiled?.local_bytes),
      size(compiled?.shared_bytes),
      unreliable(timed?.kernels[k]) ||
        h("span", { title: timed?.kernels[k].note }, measured(timed?.kernels[k])),
      ...estimate(k),
    ];
    const more = () => {
      this.#shown += KERNELS_AT_ONCE;
      this.refresh();
    };
    const headings = [
      "Moved",
      "Flops",
      "Registers",
      "Occupancy",
      "Local",
      "Shared",
      timed ? `Measured, ${timed.on_gpu ? "GPU" : "CPU"}` : "Measured",
      forGpu ? `Estimated, ${session.program.options.target}` : "Estimated",
      "Bound by",
    ];
    const left = this.#launches().length - listed.length;
    return [
      table(
        ["", ...headings.map(right)],
        listed.map((k, at) => row(k, resources[at])),
      ),
      h("p.fs-note", {}, resources.find((each) => each?.error)?.error),
      left > 0 && button(`Show more (${whole(left)} left)`, more, { "data-id": "more" }),
    ];
  }

  #showProfile() {
    const { session } = this;
    const { program, kernel, launch, state } = session;
    this.profileSection.hidden = !launch || !program.for_gpu;
    if (this.profileSection.hidden) return;
    this.choice.show([launch], () => kernelMenus(session, "Profiled kernel"));
    const profile = session.view(`profile/${kernel}`);
    const before = profile && state.before && session.view(`earlier_profile/${kernel}`);
    const jump = (line) =>
      session.explore({ line, panes: new Set([...session.panes, "cuda"]) });
    this.profile.show([profile, before], () => profileSheet(profile, before, jump));
  }

  #roofline(timed, estimates) {
    const { program } = this.session;
    if (program.for_gpu && !estimates?.roofs) return null;
    if (!program.for_gpu)
      return h(
        "p.fs-note",
        {},
        "The cpu target has no data sheet. Choose a GPU target for a roofline.",
      );
    const onTarget = timed?.on_gpu && timed.variants[0].device === program.options.target;
    const kernels = this.#launches()
      .filter((k) => !isAwaited(this.session, estimates.kernels[k]))
      .map((k) => ({
        ...program.kernels[k],
        name: program.kernels[k][program.model ? "title" : "name"],
        estimated_ms: estimates.kernels[k].ms,
        measured_ms: onTarget && timed.kernels[k].reliable ? timed.kernels[k].median_ms : null,
      }));
    const bounds = isBound(estimates.total) && !isAwaited(this.session, estimates.total);
    return [
      roofline(estimates.roofs, kernels),
      h(
        "p.fs-note",
        {},
        `○ a kernel, estimated for ${program.options.target}`,
        bounds && ", or at the lower bound of its time where nothing was counted",
        onTarget && "  ● measured",
      ),
    ];
  }

  #errors(checked) {
    if (!checked)
      return h(
        "p.fs-note",
        {},
        this.session.live
          ? "Runs the kernels under checks, and compares each output with a float64 result."
          : "A saved page runs nothing. Open the program in a notebook to check and time it.",
      );
    const row = (each) => [
      [each.ok ? "✓ " : "✗ ", h("code", {}, each.output)],
      cell(each.max_error),
      cell(each.reference_error),
      cell(each.scale),
    ];
    const place = ({ kernel, line }) => (line == null ? kernel : `${kernel}, line ${line}`);
    return [
      h("p", {}, verdict(checked), h("span.fs-note", {}, ` on ${checked.device}`)),
      table(
        ["", right("Largest error"), right("Reference's"), right("Scale")],
        checked.rows.map(row),
      ),
      h(
        "ul.fs-faults",
        {},
        checked.findings.map((each) => h("li", {}, `${place(each)}: ${each.message}`)),
      ),
      [
        ...checked.rows.filter((each) => each.note).map((each) => `${each.output}: ${each.note}`),
        ...checked.notes,
      ].map((note) => h("p.fs-note", {}, note)),
    ];
  }

  #tuning(tuned) {
    const { session } = this;
    const { target } = session.program.options;
    if (!tuned) {
      const toCpu = () => session.ask("option", { name: "target", value: "cpu" });
      if (session.state.on_gpu || !session.program.for_gpu)
        return h(
          "p.fs-note",
          {},
          "Times other schedules for each kernel, and keeps the fastest correct one.",
        );
      return h(
        "p.fs-note",
        {},
        `With no GPU here, this ranks other schedules by the model of the ${target}, `,
        "and keeps the best. ",
        button("Target this CPU instead", toCpu, { class: "fs-link" }),
      );
    }
    const isTimed = tuned.rows.some((each) => each.median_ms != null);
    const hasEstimates = tuned.rows.some((each) => each.estimated_ms != null);
    const byModel = !isTimed && tuned.rows.some((each) => each.estimated);
    const speedup = (each) =>
      each.estimated && each.speedup != null
        ? h("i", {}, `≈ ${times(each.speedup)}`)
        : unreliable(each) || times(each.speedup);
    const estimate = (each) => estimated({ ms: each.estimated_ms, basis: "counted" });
    const figures = [
      hasEstimates && ["Estimated", estimate],
      !byModel && ["Measured", measured],
      !byModel && ["Against", (each) => duration(each.baseline_ms)],
      ["Speedup", speedup],
    ].filter(Boolean);
    const headings = figures.map(([heading]) => heading);
    const row = (each) => [
      h("code", {}, each.kernel),
      each.settings || "as it was",
      ...figures.map(([, figure]) => figure(each)),
      [each.chosen && h("b", {}, "✓ chosen "), each.reliable && each.note],
    ];
    const device = (tuned.rows.find((each) => !each.estimated) ?? tuned.rows[0])?.device;
    const [better, same] = byModel
      ? ["A schedule with a shorter estimate", "Nothing had a clearly shorter estimate"]
      : ["A faster schedule", "Nothing was clearly quicker"];
    const outcome = tuned.changed
      ? `${better} is now in use. Undo restores the old one.`
      : `${same}, so the schedule stays.`;
    return [
      h("p", {}, outcome),
      !tuned.reliable &&
        h(
          "p.fs-worse",
          {},
          "Some timings were unreliable, and those cannot win. Tune again when the machine is idle.",
        ),
      tuned.rows.length > 0 && [
        table(
          ["", ["Settings", "fs-wraps"], ...headings.map(right), ["", "fs-wraps"]],
          tuned.rows.map(row),
        ),
        h(
          "p.fs-note",
          {},
          byModel
            ? `Ranked by the model of the ${target}. Nothing was measured.`
            : [
                `Measured on ${device}. Each candidate was timed in turns with the `,
                "schedule that it would replace, and its speedup is against that time.",
              ],
        ),
      ],
    ];
  }
}
