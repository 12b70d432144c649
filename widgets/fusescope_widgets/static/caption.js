// The sentence under the panes: about the step, or about what is pointed at.

import { callsOf } from "./calls.js";
import { costsOf } from "./costs.js";
import { h } from "./dom.js";
import { boundBy, estimated } from "./estimate.js";
import { stepOfNode } from "./focus.js";
import { launched, shareText, size } from "./format.js";
import { opChip, stepFacts } from "./stepper.js";

const captionOf = (heading, sentence) => [h(".fs-heading", {}, heading), h("p", {}, sentence)];

export function captionFor(session, focus, steps) {
  if (focus.decision) return edgeCaption(session, focus.decision);
  if (focus.step) return stepCaption(session, focus.step);
  if (focus.nodes.length) return nodeCaption(session, focus, steps);
  if (focus.whole && session.program.model) return kernelCaption(session, focus.kernel);
  return restingCaption(session);
}

function kernelCaption(session, kernel) {
  const { name, title, module, distinct } = session.program.kernels[kernel];
  const cost = costsOf(session).of(session.program.distinct[distinct].launches);
  const figure = cost.ms == null ? `${size(cost.bytes)} moved` : estimated(cost);
  return captionOf(
    [h("strong", {}, title), h("code.fs-fact", {}, name), originFact({ module }, title)],
    [
      [`${launched(cost.launches.length)} of this kernel: `, figure],
      `, ${shareText(cost.share)} of the program`,
      cost.limiter ? `, bound by ${boundBy(cost)}.` : ".",
    ],
  );
}

function stepCaption(session, step) {
  return captionOf([opChip(session, step.node, step.title), stepFacts(step)], step.why);
}

function nodeCaption(session, focus, steps) {
  const name = focus.result ?? focus.nodes.at(-1);
  const { title, type, kernel } = session.nodes.get(name);
  const step = stepOfNode(steps, name);
  const home = session.program.kernels[kernel];
  const sentence =
    step?.why ?? (home ? `It is part of ${home.name}.` : "This kernel has no line for it.");
  const [first] = callsOf(session).ofNode(name);
  const call = focus.call ?? first;
  const merged = first && call !== first && `This line's value is ${name}, computed earlier. `;
  const facts = [h("code.fs-fact", {}, type), originFact(call, title), step && stepFacts(step)];
  return captionOf([opChip(session, name, title), facts], [merged, sentence]);
}

// The user's op, if the node is only a part of it, and the module that ran it.
function originFact(call, title) {
  const isPart = call?.nodes?.length > 1 && !title.includes(`= ${call.op}(`);
  const op = isPart && ["from ", h("code", {}, call.op), " "];
  const module = call?.module && ["in ", h("code", {}, call.module)];
  return op || module ? h("span.fs-fact", {}, op, module) : null;
}

export function edgeEnds(session, { producer, consumer }) {
  return h("span.fs-ends", {}, opChip(session, producer), "→", opChip(session, consumer));
}

function edgeCaption(session, decision) {
  const verb = session.verb(decision);
  const verdict = decision.fused
    ? `Fused: ${size(decision.bytes)} stays on the chip`
    : `Not fused: ${size(decision.bytes)} goes through memory`;
  const offer = verb && h("span.fs-fact", {}, `Click or press Enter to ${verb.toLowerCase()} it`);
  return captionOf([edgeEnds(session, decision), h("strong", {}, verdict), offer], decision.reason);
}

function restingCaption(session) {
  const key = (text) => h("kbd", {}, text);
  if (!session.launch)
    return captionOf("No kernels", "The outputs are empty, so nothing is launched.");
  const open = session.program.large
    ? " Click a kernel to open it, and press Escape to see them all."
    : "";
  const lanes = session.views.get(`profile/${session.kernel}`)?.requests?.length
    ? " Click a load or a store to see a warp's lanes."
    : "";
  return captionOf(
    h(
      "span",
      {},
      "Press play, or ",
      key("←"),
      " ",
      key("→"),
      ", to watch each op write its lines.",
    ),
    `Point at any line or op to follow it through the panes. Point at an edge to see why it is fused or not.${lanes}${open}`,
  );
}
