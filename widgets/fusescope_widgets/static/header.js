// The bars above every tab: the options, the program's figures, and the selected kernel.

import { button, h, iconButton, labelled, region, select } from "./dom.js";
import { estimatedChange, isAwaited, isBound } from "./estimate.js";
import { counted, delta, launched, percent, size, whole } from "./format.js";
import { isRunning, verdict } from "./jobs.js";
import { everySwitch, kernelMenus } from "./menus.js";

const PANES = { source: null, graph: "Graph", cuda: null, ptx: "PTX", sass: "SASS" };
const MOST_IN_ONE_ROW = 3; // of a schedule's settings, beside the menu of kernels

export function titleBar(session) {
  const element = region(".fs-bar.fs-title");
  element.refresh = () =>
    element.show([session.state, session.notice], () => {
      const { program, state, live } = session;
      const set = (name) => (value) => session.ask("option", { name, value });
      const option = (label, name, choices) =>
        labelled(
          label,
          select(label, choices, program.options[name], set(name), { disabled: !live }),
        );
      const history = (name, label) =>
        iconButton(name, label, () => session.ask(name), {
          disabled: !state[name],
          title: `${label} ${state[name] ?? ""}`,
        });
      const inputs = program.inputs.join(", ");
      return [
        h("h2", {}, program.name),
        h("code.fs-note.fs-grow", { title: inputs }, inputs),
        option("Target", "target", program.targets),
        option("Precision", "precision", ["exact", "fast"]),
        program.has_matmul && option("Matmul", "matmul", ["generated", "library"]),
        option("Fusion", "fuse", [
          [true, "on"],
          [false, "off"],
        ]),
        live && h("span.fs-group.fs-tight", {}, history("undo", "Undo"), history("redo", "Redo")),
      ];
    });
  return element;
}

export function totals(session) {
  const [counts, estimate, runs] = [".fs-parts", "span.fs-estimate", ".fs-parts"].map((each) =>
    region(each),
  );
  const element = h(".fs-group.fs-totals", { "aria-live": "polite" }, counts, estimate, runs);
  element.refresh = () => {
    const { program, state, jobs } = session;
    const { check, benchmark } = jobs;
    counts.show([program], () => [
      h(
        "span",
        {},
        program.model
          ? launched(program.kernels.length)
          : counted(program.kernels.length, "kernel"),
        delta(program.kernels.length, state.before?.launches, whole),
        program.model && ` of ${counted(program.distinct.length, "kernel")}`,
      ),
      h(
        "span",
        { title: "Memory traffic, counted from the loads and stores" },
        `${size(program.bytes)} moved`,
        delta(program.bytes, state.before?.bytes, size),
      ),
    ]);
    showEstimate(session, estimate);
    runs.show([program, check?.status, benchmark?.status], () => {
      const open = (job) => () => {
        if (!jobs[job]?.result && session.live) session.start(job);
        session.set({ tab: "Measure" });
      };
      const link = (content, job) =>
        button(content, open(job), { class: "fs-link", "data-id": job });
      const [fused, unfused] = benchmark?.result?.variants ?? [];
      const where = benchmark?.result?.on_gpu ? "GPU" : "CPU";
      const checked = check?.result
        ? verdict(check.result)
        : isRunning(check)
          ? "Checking…"
          : check
            ? "Not checked"
            : "Check";
      const unreliable = fused?.reliable === false || unfused?.reliable === false;
      const noSpeedup = unreliable ? "Timing unreliable" : "No speedup measured";
      const untimed = isRunning(benchmark) ? "Timing…" : "Time it";
      const timed = fused?.speedup
        ? `${fused.speedup.toFixed(fused.speedup < 1 ? 2 : 1)}× on the ${where}`
        : fused
          ? noSpeedup
          : untimed;
      return session.live && [link(checked, "check"), link(timed, "benchmark")];
    });
  };
  return element;
}

function showEstimate(session, element) {
  const { program, state } = session;
  const view = program.for_gpu && program.kernels.length ? session.view("estimates") : null;
  const awaited = view === undefined || isAwaited(session, view?.total);
  const now = awaited ? null : view?.total;
  const before = now && state.before && session.view("earlier_estimates")?.total;
  element.hidden = !awaited && !now;
  element.show([now, before], () =>
    now
      ? [estimatedChange(now, before), isBound(now) && h("span.fs-note", {}, " lower bound")]
      : h("span.fs-note", {}, "Estimating…"),
  );
}

export function kernelBar(session) {
  const [choice, settings] = [region("span.fs-group.fs-choice"), region(".fs-parts")];
  const figures = region("span.fs-note.fs-grow.fs-resources");
  const panes = region("span.fs-toggles", { role: "group", "aria-label": "Panes" });
  const element = h(".fs-bar.fs-kernel", {}, choice, settings, figures, panes);
  element.refresh = () => {
    const { launch, kernel, program, state } = session;
    element.hidden = !launch || ["Overview", "Measure"].includes(session.tab);
    panes.hidden = session.tab !== "Explore";
    if (element.hidden) return;
    const names = Object.keys(launch.schedule).filter((name) => launch.choices[name].length > 1);
    element.classList.toggle("fs-two-rows", program.model || names.length > MOST_IN_ONE_ROW);
    choice.show([launch], () => kernelMenus(session, "Kernel"));
    settings.show([launch, session.notice], () => [
      names.map((name) => setting(session, name)),
      everySwitch(session),
    ]);
    const now = launch.library ? null : session.view(`resources/${kernel}`);
    const before = now && state.before && session.view(`earlier/${kernel}`);
    figures.show([now, before], () => now !== null && resourceFigures(now, before));
    panes.show([session.panes, session.listsSteps, program, launch.language], () => [
      Object.keys(PANES).map((name) => paneToggle(session, name)),
      button("Steps", () => session.set({ listsSteps: !session.listsSteps }), {
        "aria-pressed": String(session.listsSteps),
        title: "Every step as a row, in place of the panes",
      }),
    ]);
  };
  return element;
}

function setting(session, name) {
  const { launch, live } = session;
  const change = (value) =>
    session.ask("schedule", { kernel: launch.name, name, value, every: session.every });
  const choices = [
    ...(launch.overridden.includes(name) ? [[null, "auto"]] : []),
    ...launch.choices[name],
  ];
  const label = name.replaceAll("_", " ");
  const isFixed = ["general", "wide"].includes(launch.variant?.name);
  const title = isFixed ? "A schedule sets only the first variant" : null;
  return labelled(
    label,
    select(label, choices, launch.schedule[name], change, { disabled: !live || isFixed, title }),
  );
}

function resourceFigures(now, before) {
  if (!now) return "Compiling…";
  if (now.error) return h("span", { title: now.error }, now.error);
  const title = `From NVRTC's compile for sm_${now.architecture}`;
  return [
    h(
      "span",
      { title },
      h("b", {}, now.registers),
      " registers",
      delta(now.registers, before?.registers, whole),
    ),
    h(
      "span",
      { title },
      h("b", {}, percent(now.occupancy)),
      " occupancy",
      delta(now.occupancy, before?.occupancy, percent, true),
    ),
    now.local_bytes > 0 && h("span.fs-worse", { title }, `${size(now.local_bytes)} local`),
  ];
}

function paneToggle(session, name) {
  const toggle = () => {
    const panes = new Set(session.panes);
    if (session.listsSteps || !panes.delete(name)) panes.add(name);
    if (panes.size) session.set({ panes, listsSteps: false });
  };
  const titles = {
    source: session.program.listing.title,
    cuda: session.launch?.language ?? "CUDA",
  };
  return button(PANES[name] ?? titles[name], toggle, {
    "aria-pressed": String(session.panes.has(name) && !session.listsSteps),
  });
}

export function noticeBar(session) {
  const element = region(".fs-notice", { role: "alert" });
  element.refresh = () => {
    const { notice } = session;
    element.hidden = !notice;
    element.show(
      [notice],
      () =>
        notice && [
          h("span.fs-grow", {}, notice.text),
          notice.retry && button("Discard the edit and go on", notice.retry),
          iconButton("close", "Dismiss", () => session.set({ notice: null })),
        ],
    );
  };
  return element;
}
