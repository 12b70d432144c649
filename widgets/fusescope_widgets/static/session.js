// What one explorer knows and has selected. Everything on screen is drawn from this.
//
// A connection has `state()`, `jobs()`, `drafts()`, `send(message)` and `live`, which is false on a
// saved page and once the notebook's kernel has stopped.

import { isRunning } from "./jobs.js";

const TIMED_JOBS = ["benchmark", "race", "tune", "time_both"];

// That the kernel has stopped is said once, by the status bar.
function noticeOf({ error, notice, edits, stopped }, retry) {
  const text = error ?? notice;
  return text && !stopped ? { text, retry: edits && retry } : null;
}

const sizesOf = ({ sizes }) => String(sizes?.named.map((each) => each.value));

export class Session {
  tab;
  kernel = 0;
  line = null; // of the kernel, for Explore to go to
  wanted = null; // a focus, for Explore to pin
  listsSteps = false; // in place of Explore's panes
  step = null; // null shows the whole kernel
  panes = new Set(["source", "graph", "cuda"]);
  notice = null;
  waiting = 0; // changes that Python has not answered yet
  isResized = false; // whether the last change was to other sizes
  #vanished = null; // the selected launch while it has no work, and the kernel shown instead
  #asked = new Set();
  #continued = new WeakSet();

  constructor(connection, redraw) {
    this.connection = connection;
    this.live = connection.live;
    this.redraw = redraw;
    this.load();
    this.tab = this.program.model ? "Overview" : "Explore";
    this.every = this.program.model; // whether a change goes to all of a kernel's launches
  }

  // Takes in a new program, and stays on the kernel that is most like the one shown.
  load() {
    const shown = [...(this.nodes?.values() ?? [])].filter((node) => node.kernel === this.kernel);
    const ops = this.#vanished?.shown === this.kernel ? this.#vanished.ops : shown;
    const before = this.program;
    this.state = this.connection.state();
    this.views = new Map(Object.entries(this.state.views));
    this.program = this.views.get("overview");
    this.nodes = new Map(
      this.program.nodes.map(([name, title, type, colour, row, kernel]) => [
        name,
        { name, title, type, colour, row, kernel },
      ]),
    );
    const home = ops.map((op) => this.nodes.get(op.name)?.kernel).find((k) => k != null);
    this.kernel = home ?? 0;
    this.isResized = Boolean(before) && sizesOf(before) !== sizesOf(this.program);
    this.#vanished = home == null && this.isResized ? { ops, shown: this.kernel } : null;
    this.step = this.notice = this.wanted = null;
    if (this.tab === "Overview" && !this.program.model) this.tab = "Explore";
    if (this.state.check_at_once && !this.jobs.check) this.start("check");
  }

  // Keeps the views that have come, since no more will.
  stop() {
    Object.assign(this, { live: false, state: this.connection.state(), notice: null });
  }

  // Edits that are not compiled yet, by the key of their kernel.
  get drafts() {
    return this.connection.drafts();
  }

  // A draft of null is discarded.
  keepDraft(key, draft) {
    const { [key]: _, ...others } = this.drafts;
    this.connection.keepDrafts(draft ? { ...others, [key]: draft } : others);
  }

  get jobs() {
    return this.connection.jobs(this.state.revision);
  }

  get launch() {
    return this.program.kernels[this.kernel];
  }

  // Goes to Explore's panes. `changes` say where.
  explore(changes) {
    this.set({ tab: "Explore", listsSteps: false, step: null, ...changes });
  }

  set(changes) {
    Object.assign(this, changes);
    this.redraw();
  }

  // The view, if it is here. If not, it is asked for, and the explorer redraws when it comes.
  view(key) {
    const views = this.views;
    if (!views.has(key) || this.#goesOn(views.get(key))) {
      views.set(key, views.get(key));
      this.send("view", { key }).then((answer) => {
        // The part that had come stays readable.
        if (!answer.stopped || !views.get(key)) views.set(key, answer);
        this.redraw();
      });
    }
    return views.get(key);
  }

  // A view with work `left` is asked for again, but not while that would disturb a timing.
  #goesOn(view) {
    if (!view?.left || !this.live || this.#continued.has(view)) return false;
    if (TIMED_JOBS.some((name) => isRunning(this.jobs[name]))) return false;
    this.#continued.add(view);
    return true;
  }

  colour(name) {
    return this.nodes.get(name)?.colour;
  }

  send(action, details = {}) {
    return this.connection.send({ action, revision: this.state.revision, ...details });
  }

  // Asks for a change, or a file. A refusal becomes the notice, and `done` follows a success.
  async ask(action, details = {}, done = null) {
    // The second click of a double click would be refused, as being about an earlier program.
    const request = JSON.stringify([action, details]);
    if (this.#asked.has(request)) return { error: "Asked already." };
    if (action !== "undo" && action !== "redo") this.#asked.add(request);
    this.set({ waiting: this.waiting + 1, notice: null });
    const answer = await this.send(action, details);
    this.#asked.delete(request);
    if (!answer.error) done?.();
    const retry = () => this.ask(action, { ...details, discard: true }, done);
    this.set({ waiting: this.waiting - 1, notice: noticeOf(answer, retry) });
    return answer;
  }

  async start(job) {
    const answer = await this.send("start", { job });
    const retry = () => this.ask("start", { job, discard: true });
    if (answer.edits) this.set({ notice: noticeOf(answer, retry) });
  }

  // Whether a click can cut this edge or rejoin it.
  verb(decision) {
    if (!this.live || !decision) return null;
    if (this.program.options.cuts.includes(decision.producer)) return "Rejoin";
    return decision.fused ? "Cut" : null;
  }
}
