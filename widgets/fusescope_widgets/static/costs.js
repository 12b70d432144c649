// What some launches cost together, and a program's distinct kernels by their cost.
//
// The cost is the estimated time. A target that has no estimates is ranked by its bytes.

import { isBound } from "./estimate.js";

// A limiter's family gives a kernel its colour. Any other limiter is arithmetic.
const FAMILY_OF = {
  DRAM: "memory",
  L2: "memory",
  atomics: "memory",
  "L1 and shared memory": "on-chip memory",
  "load/store units": "on-chip memory",
  "constant cache": "on-chip memory",
  latency: "latency",
  launch: "launch",
  "starting blocks": "launch",
};

const sumOf = (items, value) => items.reduce((sum, each) => sum + value(each), 0);

export class Costs {
  #estimates;
  #total;

  constructor(program, estimates) {
    this.program = program;
    this.isTimed = Boolean(estimates?.total);
    this.#estimates = this.isTimed ? estimates.kernels : [];
    this.#total = sumOf([...program.kernels.keys()], (k) => this.#cost(k)) || 1;
  }

  #cost(k) {
    return this.isTimed ? this.#estimates[k].ms : this.program.kernels[k].bytes;
  }

  // Serves as an estimate too. A lower bound says nothing of what binds, so it has no `limiter`.
  of(launches) {
    const cost = sumOf(launches, (k) => this.#cost(k));
    const bytes = sumOf(launches, (k) => this.program.kernels[k].bytes);
    const counts = { launches, share: cost / this.#total, bytes };
    if (!this.isTimed) return counts;
    const own = launches.map((k) => this.#estimates[k]);
    const { basis, limiter, pending, advised } = own.find(isBound) ?? own[0];
    const binds = basis !== "lower_bound" && {
      limiter,
      family: FAMILY_OF[limiter] ?? "arithmetic",
    };
    return { ...counts, ms: cost, basis, pending, advised, ...binds };
  }

  // The distinct kernels, costliest first. With a set of launches, only those count.
  ranked(within = null) {
    return this.program.distinct
      .map(({ launches }, id) => [id, launches.filter((k) => within?.has(k) ?? true)])
      .filter(([, launches]) => launches.length)
      .map(([id, launches]) => ({ id, ...this.of(launches) }))
      .sort((a, b) => b.share - a.share);
  }
}

const COSTS = new WeakMap();

// The same object for as long as no figure has changed.
export function costsOf(session) {
  const { program } = session;
  const estimates = program.for_gpu ? session.view("estimates") : null;
  const key = estimates ?? program;
  if (!COSTS.has(key)) COSTS.set(key, new Costs(program, estimates));
  return COSTS.get(key);
}
