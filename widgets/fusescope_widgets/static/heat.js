// The heat column beside a kernel's lines, the advice under them, and the bar above them.

import { h, region, select } from "./dom.js";
import { boundBy, estimatedChange, isBound, transition } from "./estimate.js";
import { amount, shareText, size, times, whole } from "./format.js";

const NO_HEAT = "none";
const WASTEFUL = 1.3; // times the ideal. An access that is only misaligned has 1.25

const meanLanes = (counts) => counts.lanes / counts.instructions;
const tenths = (value) => (value == null ? "–" : String(Number(value.toFixed(1))));

// `bar` names the count that a bar's length shows, and `ideal` gives the part that is no waste.
// `value` is what is written, if it is not that count.
const HEAT = {
  sectors: {
    label: "Global sectors",
    bar: "sectors",
    ideal: (counts) => counts.ideal_sectors,
    format: amount,
    says: (counts) => `${whole(counts.sectors)} sectors; ${whole(counts.ideal_sectors)} would do`,
  },
  wavefronts: {
    label: "Shared wavefronts",
    bar: "wavefronts",
    ideal: (counts) => counts.ideal_wavefronts,
    format: amount,
    says: (counts) =>
      `${whole(counts.wavefronts)} wavefronts; ${whole(counts.ideal_wavefronts)} would do`,
  },
  dram_bytes: {
    label: "DRAM bytes",
    bar: "dram_bytes",
    format: size,
    says: (counts) => `${whole(counts.dram_bytes)} bytes to or from DRAM`,
  },
  instructions: {
    label: "Instructions",
    bar: "instructions",
    format: amount,
    says: (counts) => `${whole(counts.instructions)} instructions of a warp`,
  },
  lanes: {
    label: "Active lanes",
    bar: "instructions",
    ideal: (counts) => counts.lanes / 32,
    value: meanLanes,
    format: tenths,
    moreIsBetter: true,
    says: (counts) =>
      `${tenths(meanLanes(counts))} of 32 lanes, over ${whole(counts.instructions)} instructions`,
  },
  clocks: {
    label: "Warp time, estimated",
    bar: "clocks",
    value: (counts, total) => counts.clocks / total.clocks,
    format: shareText,
    isEstimate: true,
    says: () => "The estimated share of a warp's time: this line's instructions, and waits for them",
  },
};

const heatValue = (counter, counts, total) =>
  counts[counter.bar] ? (counter.value?.(counts, total) ?? counts[counter.bar]) : 0;

const wasteOf = (counter, counts) => counts[counter.bar] / counter.ideal?.(counts) || 1;

function summedCounts(parts) {
  const sum = {};
  for (const counts of parts)
    for (const [name, count] of Object.entries(counts ?? {})) sum[name] = (sum[name] ?? 0) + count;
  return sum;
}

// Its text is an attribute, so that copying the code leaves it out.
function heatCell(counter, counts, total, most) {
  const waste = wasteOf(counter, counts);
  const length = Math.max(3, (100 * counts[counter.bar]) / most);
  return h("span.fs-heat", {
    "data-value": counter.format(heatValue(counter, counts, total)),
    "data-wasteful": waste >= WASTEFUL,
    "data-estimate": counter.isEstimate,
    title: counter.says(counts),
    style: `--length: ${length}%; --needed: ${length / Math.max(waste, 1)}%`,
  });
}

export class HeatColumn {
  #chosen = null; // until the user chooses, each kernel shows the counter that explains it best
  #painted = [];
  #added = [];

  constructor(session, pane) {
    Object.assign(this, { session, pane });
    this.choice = region("span.fs-group");
    this.total = region("span.fs-heat-total");
    this.estimate = region("span.fs-heat-estimate");
    this.bar = h(".fs-heat-bar", {}, this.choice, this.total, this.estimate);
  }

  // `kernel` is the one whose lines the pane holds.
  refresh(kernel) {
    const { session, pane } = this;
    const { program, state } = session;
    const launch = program.kernels[kernel];
    this.bar.hidden = !launch || !program.for_gpu;
    const profile = this.bar.hidden ? null : session.view(`profile/${kernel}`);
    const before = profile && state.before && session.view(`earlier_profile/${kernel}`);
    const isCounted = profile?.basis === "counted";
    const name = isCounted ? (this.#chosen ?? profile.counter) : NO_HEAT;

    this.choice.hidden = !isCounted;
    this.choice.show([name], () => this.#chooser(name));
    this.total.show([profile, before, name], () => this.#total(profile, before, HEAT[name]));
    this.estimate.show([profile, before], () => profile?.basis && this.#estimate(profile, before));
    // The column's room is kept while its figures are on their way, so that the code stays put.
    const expected = profile === undefined && !launch.library && this.#chosen !== NO_HEAT;
    pane.element.classList.toggle("fs-heated", expected || name !== NO_HEAT);

    const shown = [pane.elements, profile, name];
    if (shown.every((each, k) => each === this.#painted[k])) return;
    this.#painted = shown;
    for (const element of this.#added.splice(0)) element.remove();
    if (!isCounted || !pane.elements.length) return;
    if (name !== NO_HEAT) this.#paint(profile, HEAT[name]);
    this.#annotate(profile);
  }

  #chooser(name) {
    const choices = Object.entries(HEAT).map(([key, { label }]) => [key, label]);
    const choose = (chosen) => {
      this.#chosen = chosen;
      this.session.redraw();
    };
    return select("Counter", [...choices, [NO_HEAT, "No counter"]], name, choose);
  }

  #total(profile, before, counter) {
    if (!profile) return "Profiling…";
    const note = profile.error ?? profile.note;
    if (profile.basis !== "counted") return h("span.fs-heat-note", { title: note }, note);
    if (!counter) return null;
    if (counter.isEstimate) return "a share for each line";
    const value = (each) => (each?.heat ? heatValue(counter, each.heat) : null);
    const waste = counter.value ? 1 : wasteOf(counter, profile.heat);
    const how = `Counted in the simulator${profile.sampled ? ", from a sample of the blocks" : ""}.`;
    return h(
      "span",
      { title: `${how} ${note}`.trim() },
      transition(value(profile), value(before), counter.format, counter.moreIsBetter),
      " counted",
      waste >= WASTEFUL && [", ", h("b.fs-worse", {}, `${times(waste)} the ideal`)],
    );
  }

  #estimate(profile, before) {
    const why = isBound(profile) ? "a lower bound" : `bound by ${boundBy(profile)}`;
    return [estimatedChange(profile, before), `, ${why}`];
  }

  #paint(profile, counter) {
    const counts = new Map(profile.lines);
    const ofLine = (line) => counts.get(Number(line.dataset.number));
    const folds = [...this.pane.element.querySelectorAll(".fs-fold")].map((fold) => [
      fold.firstChild,
      summedCounts([...fold.querySelectorAll(".fs-line")].map(ofLine)),
    ]);
    const lines = this.pane.elements.map((line) => [line, ofLine(line)]);
    const rows = [...lines, ...folds].filter(([, each]) => each?.[counter.bar]);
    const most = rows.reduce((found, [, each]) => Math.max(found, each[counter.bar]), 0);
    for (const [row, each] of rows)
      this.#add(row, "append", heatCell(counter, each, profile.heat, most));
  }

  #annotate({ advice, requests }) {
    const lines = this.pane.elements;
    for (const number of new Set(requests.map((each) => each.line))) {
      const title = "Click the line to see one warp's lanes";
      this.#add(lines[number - 1], "append", h("span.fs-access", { title }));
    }
    for (const { line, message } of advice.toReversed())
      this.#add(lines[line - 1], "after", h("p.fs-advice", { "data-line": line }, message));
    for (const fold of this.pane.element.querySelectorAll(".fs-fold:has(.fs-advice)"))
      this.#add(fold.firstChild, "append", h("b.fs-worse.fs-advised", {}, "advice inside"));
  }

  #add(row, where, element) {
    row?.[where](element);
    this.#added.push(element);
  }
}
