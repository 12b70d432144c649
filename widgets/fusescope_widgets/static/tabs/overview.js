// Where a model's time goes: by module, by distinct kernel, and what there is to know of one.

import { costsOf } from "../costs.js";
import { button, h, region } from "../dom.js";
import { dossier, openKernel } from "../dossier.js";
import { isAwaited, isBound } from "../estimate.js";
import { counted, shareText } from "../format.js";
import { Icicle, launchesIn } from "../icicle.js";
import { Ranking } from "../ranking.js";

export class OverviewTab {
  #path = []; // the modules on the way to the one that is shown
  #follows = true; // the costliest kernel is selected, until the user chooses
  #drawn = {};

  keys = { Escape: () => this.#zoom([]) };

  constructor(session) {
    this.session = session;
    const onselect = (kernel) => {
      this.#follows = false;
      if (session.tab === "Overview" && kernel !== session.kernel)
        session.set({ kernel, step: null });
    };
    const onpick = (kernel) => {
      onselect(kernel);
      this.ranking.reveal(session.launch.distinct);
    };
    this.icicle = new Icicle({ onpick, onzoom: (more) => this.#zoom([...this.#path, ...more]) });
    this.ranking = new Ranking(session, { onselect, onopen: (k) => openKernel(session, k) });
    this.heading = region("span.fs-crumbs");
    this.legend = region("span.fs-legend", { role: "status" });
    this.remark = region("p.fs-note");
    this.dossier = region("aside.fs-scroll.fs-dossier");
    this.element = h(
      ".fs-overview",
      {},
      h(
        "section",
        {},
        h("header", {}, this.heading, this.legend),
        this.icicle.element,
        this.remark,
      ),
      h(".fs-panes", {}, h("section.fs-pane", {}, this.ranking.element), this.dossier),
    );
  }

  leave() {
    this.#follows = false;
  }

  refresh() {
    const { session } = this;
    const { program, jobs } = session;
    if (program !== this.#drawn.program && this.#path.length) this.#path = [];
    const now = {
      program,
      path: this.#path,
      costs: costsOf(session),
      timed: jobs.benchmark?.status,
    };
    const isNew = (...names) => names.some((name) => now[name] !== this.#drawn[name]);
    const { costs, path } = now;
    const module = path.at(-1);
    if (isNew("program", "path")) this.icicle.show(program, module?.children ?? program.modules);
    if (isNew("costs", "path", "timed")) {
      this.ranked = costs.ranked(module && new Set(launchesIn(module)));
      this.icicle.size(costs);
      this.ranking.show(costs, this.ranked, jobs.benchmark?.result);
    }
    this.#drawn = now;
    if (this.#follows) session.kernel = this.ranked[0].launches[0];

    this.icicle.select(session.launch.distinct);
    this.ranking.select(session.launch.distinct);
    this.heading.show([program, path, costs.isTimed], () => this.#crumbs(costs));
    this.legend.show([this.ranked], () => this.#legend());
    this.remark.show([costs], () => this.#remark());
    const isProfiled = costs.of([session.kernel]).advised > 0;
    const profile = isProfiled ? session.view(`profile/${session.kernel}`) : null;
    const decisions = session.view("decisions");
    const { ms, limiter } = costs.of([session.kernel]);
    this.dossier.show([session.launch, ms, limiter, profile, decisions], () =>
      dossier(session, costs, profile, decisions),
    );
  }

  #zoom(path) {
    this.#path = path;
    this.#follows = true;
    // What was clicked is drawn anew, and the keys must not go back to the notebook with it.
    this.element.closest(".fs-root").focus({ preventScroll: true });
    this.session.redraw();
  }

  #crumbs(costs) {
    const { program } = this.session;
    const what = costs.isTimed ? `Estimated time on the ${program.options.target}` : "Bytes moved";
    const by = program.modules.some((each) => each.children) ? "module" : "kernel";
    if (!this.#path.length) return h("h3", {}, `${what}, by ${by}`);
    const up = (name, depth) => [
      button(name, () => this.#zoom(this.#path.slice(0, depth)), { class: "fs-link" }),
      h("span.fs-note", {}, "›"),
    ];
    const names = ["All modules", ...this.#path.map((each) => each.name)];
    return [names.slice(0, -1).map(up), h("h3", {}, names.at(-1))];
  }

  #legend() {
    const waiting = this.ranked.filter((each) => isAwaited(this.session, each)).length;
    const families = [...Map.groupBy(this.ranked, (each) => each.family)]
      .filter(([family]) => family)
      .map(([family, own]) => [family, own.reduce((sum, each) => sum + each.share, 0)])
      .sort((a, b) => b[1] - a[1]);
    if (waiting) {
      const { length } = this.ranked;
      return [
        `Profiling, ${counted(waiting, "kernel")} left`,
        h("progress", { max: length, value: length - waiting }),
      ];
    }
    const entry = ([family, share]) =>
      h("span.fs-family", { "data-family": family }, `${family} ${shareText(share)}`);
    return families.length > 0 && ["Bound by", families.map(entry)];
  }

  #remark() {
    const { session } = this;
    const estimates = session.views.get("estimates");
    if (!session.program.for_gpu)
      return "The cpu target has no estimates. Choose a GPU to see them.";
    if (estimates?.error) return estimates.error;
    const isFinal = isBound(estimates?.total) && !isAwaited(session, estimates.total);
    const why = estimates?.notes?.find((note) => note.includes("lower bound"));
    return isFinal && `A figure with ≥ is a lower bound. ${why ?? ""}`;
  }
}
