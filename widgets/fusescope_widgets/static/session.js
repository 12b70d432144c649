// What one explorer knows and has selected. Everything on screen is drawn from this.
//
// A connection has `state()`, `jobs()`, `send(message)` and `live`, which is false on a saved page.

export class Session {
  tab = "Explore";
  kernel = 0;
  step = null; // null shows the whole kernel
  panes = new Set(["source", "graph", "cuda"]);
  notice = null;
  waiting = 0; // changes that Python has not answered yet
  drafts = new Map(); // edits that are not compiled yet, by kernel name

  constructor(connection, redraw) {
    this.connection = connection;
    this.live = connection.live;
    this.redraw = redraw;
    this.load();
  }

  // Takes in a new program, and stays on the kernel that is most like the one shown.
  load() {
    const ops = [...(this.nodes?.values() ?? [])].filter((node) => node.kernel === this.kernel);
    this.state = this.connection.state();
    this.views = new Map(Object.entries(this.state.views));
    this.program = this.views.get("overview");
    this.nodes = new Map(
      this.program.nodes.map(([name, title, type, colour, row, kernel]) => [
        name,
        { name, title, type, colour, row, kernel },
      ]),
    );
    this.kernel = ops.map((op) => this.nodes.get(op.name)?.kernel).find((k) => k != null) ?? 0;
    this.step = this.notice = null;
    if (this.state.check_at_once && !this.jobs.check) this.start("check");
  }

  get jobs() {
    return this.connection.jobs(this.state.revision);
  }

  get launch() {
    return this.program.kernels[this.kernel];
  }

  set(changes) {
    Object.assign(this, changes);
    this.redraw();
  }

  // The view, if it is here. If not, it is asked for, and the explorer redraws when it comes.
  view(key) {
    const views = this.views;
    if (!views.has(key)) {
      views.set(key, undefined);
      this.send("view", { key }).then((answer) => {
        views.set(key, answer);
        this.redraw();
      });
    }
    return views.get(key);
  }

  colour(name) {
    return this.nodes.get(name)?.colour;
  }

  send(action, details = {}) {
    return this.connection.send({ action, revision: this.state.revision, ...details });
  }

  // Asks for a change, or a file. A refusal becomes the notice.
  async ask(action, details = {}) {
    this.set({ waiting: this.waiting + 1, notice: null });
    const answer = await this.send(action, details);
    const retry = answer.edits && (() => this.ask(action, { ...details, discard: true }));
    this.set({
      waiting: this.waiting - 1,
      notice: answer.error ? { text: answer.error, retry } : null,
    });
    return answer;
  }

  start(job) {
    this.send("start", { job });
  }

  // Whether a click can cut this edge or rejoin it.
  verb(decision) {
    if (!this.live || !decision) return null;
    if (this.program.options.cuts.includes(decision.producer)) return "Rejoin";
    return decision.fused ? "Cut" : null;
  }
}
