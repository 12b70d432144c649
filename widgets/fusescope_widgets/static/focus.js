// A focus is what is lit in every pane: `nodes` (names) and `lines` (of CUDA) in one `kernel`.
// It may also hold the `step`, the `decision` or the graph's `element` that it came from.
// Without `lines`, those of the nodes' steps are meant. `whole` means the kernel itself.

export function stepsOf(session, kernel) {
  return session.views.get(`kernel/${kernel}`)?.steps ?? [];
}

// Stays in the selected kernel if that has any of the nodes.
export function focusOnNodes(session, nodes, home) {
  const here = stepsOf(session, session.kernel).some((step) => nodes.includes(step.node));
  const elsewhere = nodes.map((name) => session.nodes.get(name).kernel).find((k) => k != null);
  return { nodes, kernel: home ?? (here ? null : elsewhere) ?? session.kernel };
}

export function focusOnItem(session, { node, kernel, decision, element }) {
  if (node != null) return focusOnNodes(session, [node], kernel);
  if (!decision) return { nodes: [], kernel, element, whole: true };
  const nodes = [decision.producer, decision.consumer];
  return { nodes, kernel: session.kernel, decision, element };
}

export function focusOnStep(kernel, step, lines = step.lines) {
  return { nodes: step.node == null ? [] : [step.node], lines, kernel, step };
}

// An inlined helper serves many ops, so the line that called it speaks for an instruction.
export function focusOnLines(session, kernel, numbers) {
  const stepOf = (number) => stepsOf(session, kernel).find((step) => step.lines.includes(number));
  const callers = numbers.filter((number) => stepOf(number)?.kind !== "helpers");
  const lines = callers.length ? callers : numbers;
  const step = stepOf(lines[0]);
  return step ? focusOnStep(kernel, step, lines) : null;
}
