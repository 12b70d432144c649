// What `fs.compare` shows: the sheet of two programs in a frame of its own.

import { h } from "../dom.js";
import { noticeBar } from "../header.js";
import { Session } from "../session.js";
import { waitingNotice } from "../status.js";
import { PairSheet } from "./sheet.js";

class PairSession extends Session {
  load() {
    this.state = this.connection.state();
    this.program = { kernels: [] }; // none is being explored
    this.views = new Map(Object.entries(this.state.views));
  }
}

export class ComparisonView {
  constructor(connection) {
    const session = new PairSession(connection, () => this.refresh());
    this.session = session;
    this.sheet = new PairSheet(session);
    this.bars = [noticeBar(session), waitingNotice(session)];
    this.stopped = h(
      ".fs-notice.fs-status",
      { role: "status" },
      "The notebook's kernel has stopped or restarted. Run the cell again to go on comparing.",
    );
    // The notebook would take Enter and the arrows as its own commands. It still saves.
    const onkeydown = (event) => {
      if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) event.stopPropagation();
    };
    this.element = h(
      ".fs-root.fs-comparison",
      { tabindex: -1, onkeydown },
      this.stopped,
      this.bars,
      h(".fs-body", {}, this.sheet.element),
    );
    this.refresh();
  }

  reload() {
    this.session.load();
    this.refresh();
  }

  refresh() {
    const { session } = this;
    if (session.live && !session.connection.live) session.stop();
    this.stopped.hidden = !session.connection.stopped;
    for (const part of [...this.bars, this.sheet]) part.refresh();
    this.element.setAttribute("aria-busy", session.waiting > 0);
  }

  close() {}
}
