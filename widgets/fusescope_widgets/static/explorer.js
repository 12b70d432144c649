// Puts the bars and the tabs together, over a connection to the program's data.

import { button, fill, h, region } from "./dom.js";
import { kernelBar, noticeBar, titleBar, totals } from "./header.js";
import { Session } from "./session.js";
import { sizesBar } from "./sizes.js";
import { statusBar, waitingNotice } from "./status.js";
import { CompareTab } from "./tabs/compare.js";
import { EditTab } from "./tabs/edit.js";
import { ExploreTab } from "./tabs/explore.js";
import { ExportTab } from "./tabs/export.js";
import { FusionTab } from "./tabs/fusion.js";
import { MeasureTab } from "./tabs/measure.js";
import { OverviewTab } from "./tabs/overview.js";
import { SizesTab } from "./tabs/sizes.js";

const TABS = {
  Overview: OverviewTab,
  Explore: ExploreTab,
  Compare: CompareTab,
  Fusion: FusionTab,
  Sizes: SizesTab,
  Edit: EditTab,
  Measure: MeasureTab,
  Export: ExportTab,
};

export class Explorer {
  #tabs = new Map();
  #current = null;

  constructor(connection) {
    this.session = new Session(connection, () => this.refresh());
    this.element = h(".fs-root", { tabindex: -1, onkeydown: (event) => this.#press(event) });
    this.#build();
    this.refresh();
  }

  get names() {
    const { connection, program } = this.session;
    const has = {
      Overview: program.model,
      Sizes: program.sizes,
      Edit: connection.live || connection.stopped,
    };
    return Object.keys(TABS).filter((name) => !(name in has) || has[name]);
  }

  #build() {
    const { session } = this;
    this.close();
    this.#tabs.clear();
    this.#current = null;
    this.tabList = region(".fs-tabs", {
      role: "tablist",
      onkeydown: (event) => this.#walkTabs(event),
    });
    const bars = [titleBar, sizesBar, totals, kernelBar, noticeBar, statusBar, waitingNotice];
    this.bars = bars.map((bar) => bar(session));
    const [title, sizes, figures, ...lower] = this.bars;
    this.body = h(".fs-body", { role: "tabpanel" });
    const navigation = h(".fs-bar.fs-navigation", {}, this.tabList, figures);
    fill(this.element, title, sizes, navigation, lower, this.body);
  }

  reload() {
    this.session.load();
    this.refresh();
  }

  refresh() {
    const { session } = this;
    if (session.live && !session.connection.live) {
      // Every part is made again, as it would be for a saved page.
      session.stop();
      this.#build();
    }
    const drafted = Object.keys(session.drafts).length > 0;
    this.tabList.show([session.tab, drafted, session.program.model], () =>
      this.names.map((name) => this.#tabButton(name, drafted)),
    );
    for (const bar of this.bars) bar.refresh();
    if (!this.#tabs.has(session.tab)) {
      this.#tabs.set(session.tab, new TABS[session.tab](session));
      this.body.append(this.#tabs.get(session.tab).element);
    }
    const tab = this.#tabs.get(session.tab);
    if (tab !== this.#current) {
      if (this.#current?.element.contains(document.activeElement))
        this.element.focus({ preventScroll: true });
      this.#current?.leave?.();
      for (const each of this.#tabs.values()) each.element.hidden = each !== tab;
      this.#current = tab;
      this.body.ariaLabel = session.tab;
    }
    tab.refresh();
    this.element.setAttribute("aria-busy", session.waiting > 0);
    this.element.classList.toggle("fs-model", session.program.model);
    this.element.dataset.revision = session.state.revision;
  }

  close() {
    this.#current?.leave?.();
  }

  #tabButton(name, drafted) {
    const selected = name === this.session.tab;
    const label = name === "Edit" && drafted ? "Edit •" : name;
    const attributes = {
      role: "tab",
      "aria-selected": String(selected),
      tabindex: selected ? 0 : -1,
      "data-id": name,
    };
    return button(label, () => this.session.set({ tab: name }), attributes);
  }

  #walkTabs(event) {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    this.session.set({
      tab: this.names.at((this.names.indexOf(this.session.tab) + direction) % this.names.length),
    });
    this.tabList.querySelector('[aria-selected="true"]').focus();
  }

  #press(event) {
    // The notebook would take Enter, the arrows and most letters as its own commands. It still saves.
    if (event.key === "s" && (event.ctrlKey || event.metaKey)) return;
    event.stopPropagation();
    // From habit, Shift+Enter is meant for the cell and not for the button that has the focus.
    if (event.key === "Enter" && event.shiftKey && event.target.matches("button"))
      event.preventDefault();
    if (event.defaultPrevented || event.altKey) return;
    const typing = event.target.matches("textarea, input:not([type=range])");
    if (event.ctrlKey || event.metaKey) {
      const action = event.shiftKey ? "redo" : "undo";
      const possible = this.session.live && this.session.state[action];
      if (typing || event.key.toLowerCase() !== "z" || !possible) return;
      event.preventDefault();
      this.session.ask(action);
      return;
    }
    const taken =
      typing || event.target.matches(event.key === " " ? "button, select, summary" : "select");
    const action = this.#current.keys?.[event.key];
    if (!action || (taken && event.key !== "Escape")) return;
    event.preventDefault();
    action();
  }
}
