// Two programs side by side: whether their results agree, their figures, and their kernels.
//
// `fs.compare`, its saved page and the explorer's Compare tab all show this.

import { button, download, h, placeholder, region } from "../dom.js";
import { counted } from "../format.js";
import { isRunning, jobControl } from "../jobs.js";
import { SIMULATED_FIGURES, basisOf, figureTable, figuresNamed, sideBadge } from "./figures.js";
import { PairedKernels } from "./kernels.js";

const VERDICT_SIGNS = { identical: "✓", close: "✓", different: "✗", unknown: "?" };
const NOT_RUN = { values: [null, null], is_least: [], kind: "measured", is_comparable: true };

export class PairSheet {
  #started = null;

  constructor(session) {
    this.session = session;
    this.names = region(".fs-pair-names");
    this.verdict = region(".fs-grow", { role: "status" });
    this.agree = jobControl(session, "agreement", "Compare the results");
    this.save = savePairButton(session);
    this.time = jobControl(session, "time_both", "Time both");
    this.top = h(".fs-pair-top", {}, this.names, h(".fs-group", {}, this.time, this.save));
    this.agreement = h(".fs-agreement", {}, this.verdict, this.agree);
    [this.times, this.counts, this.counters] = [0, 1, 2].map(() => region("div"));
    this.kernels = new PairedKernels(session);
    this.waiting = region("div");
    this.content = h(
      "div",
      {},
      this.top,
      this.agreement,
      h(
        ".fs-pair-figures",
        {},
        h("div", {}, this.times, this.counts),
        this.counters,
      ),
      this.kernels.element,
    );
    this.element = h(".fs-versus.fs-scroll", {}, this.waiting, this.content);
  }

  refresh() {
    const { session } = this;
    const outline = session.view("pair_outline");
    this.content.hidden = !outline?.sides;
    this.waiting.show([outline], () => !outline?.sides && placeholder(outline, "Loading…"));
    if (!outline?.sides) return;
    const { agreement, time_both: timing } = session.jobs;
    const isDue = session.live && session.state.pair.is_quick && !outline.settled && !agreement;
    if (isDue && this.#started !== outline) session.start("agreement");
    this.#started = outline;
    const profiled = session.view("pair_figures");
    const figures = profiled?.program ? profiled : outline.figures;
    const result = agreement?.result ?? outline.settled;

    this.names.show([outline], () => outline.sides.map(sideName));
    for (const control of [this.agree, this.time]) control.refresh();
    this.agree.hidden = !session.live || Boolean(result);
    this.time.hidden = this.save.hidden = !session.live;
    this.agreement.dataset.verdict = result?.verdict ?? "none";
    this.verdict.show([outline, agreement?.status], () => this.#verdict(result, agreement));

    const isWaiting = figures.left > 0 && session.live && !profiled?.error;
    const missing = ({ kind, name }, side) => {
      if (kind === "measured") return "–";
      return isWaiting && outline.sides[side].for_gpu && name !== "flops" ? "…" : "–";
    };
    this.times.show([figures, profiled, agreement?.status, timing?.status], () => {
      const [timed = { ...NOT_RUN, name: "median_ms" }] = timing?.result?.figures ?? [];
      const measured = { ...timed, label: timing?.result?.on_cpu ? "Measured, CPU" : null };
      const errors = result?.where ? result.figures : [{ ...NOT_RUN, name: "max_error" }];
      const rows = [...figuresNamed(figures.program, ["estimated_ms"]), measured, ...errors];
      const about = ({ name, kind, basis }) =>
        basis && (name === "max_error" ? `Errors are ${kind} ${basis}. ` : `${basisOf({ kind, basis })} `);
      return [
        figureTable("Time and error", rows, missing),
        h("p.fs-note", {}, rows.map(about)),
        isWaiting && h("p.fs-note", {}, `Profiling: ${counted(figures.left, "kernel")} left…`),
        profiled?.error && !profiled.stopped && h("p.fs-refused", {}, profiled.error),
      ];
    });
    this.counts.show([outline], () => {
      const [launches, kernels, ...rest] = figures.program.slice(0, 4);
      const repeats = launches.values.some((count, side) => count !== kernels.values[side]);
      if (!rest[1].values.some(Boolean)) rest.pop();
      const isUsual = !/hand-written|edited/.test(rest[0].basis);
      return [
        figureTable("Counted from the code", [launches, ...(repeats ? [kernels] : []), ...rest], missing),
        !isUsual && h("p.fs-note", {}, `Bytes are counted ${rest[0].basis}.`),
      ];
    });
    this.counters.show([figures, isWaiting], () => {
      if (!outline.sides.some((side) => side.for_gpu))
        return h("p.fs-note", {}, "Estimates and the profiler's counters need a GPU target.");
      const all = figuresNamed(figures.program, SIMULATED_FIGURES);
      const rows = all.filter(({ values }) => values.some(Boolean) || !values.includes(0));
      return [
        figureTable("Profiler's counters", rows, missing),
        h("p.fs-note", {}, basisOf(all[0])),
      ];
    });
    this.kernels.refresh(outline, figures);
  }

  #verdict(result, job) {
    if (result)
      return [
        h("strong", {}, `${VERDICT_SIGNS[result.verdict]} ${result.headline}. `),
        result.reason,
        h("p.fs-note", {}, [result.where && `Run on: ${result.where}.`, ...result.notes].join(" ")),
      ];
    if (isRunning(job)) return "Running both programs on the same data…";
    const next = this.session.live
      ? "Comparing runs both on the same data."
      : "A saved page runs nothing.";
    return [h("strong", {}, "The results have not been compared. "), next];
  }
}

function sideName({ label, target, traits }, side) {
  const about = [target, ...traits].join(" · ");
  return h("div", {}, sideBadge(side), h("b", {}, label), h("span.fs-note", {}, about));
}

function savePairButton(session) {
  const save = async () => {
    const answer = await session.ask("pair_page");
    if (!answer.error) download("comparison.html", answer.file);
  };
  return button("Save as a page", save, { title: "One HTML file that works offline" });
}
