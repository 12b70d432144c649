// The explorer as a saved page, which holds all the views that it will ever have.

import { Explorer } from "./explorer.js";
import { ComparisonView } from "./pair/comparison.js";
import { savedState } from "./saved.js";

const saved = await savedState();
const absent = {
  error: "This page does not hold that. Open the program in a notebook to see it.",
};
const connection = {
  live: false,
  state: () => saved,
  jobs: () => saved.jobs ?? {},
  drafts: () => ({}),
  send: async () => absent,
};
const { element } = new (saved.is_pair ? ComparisonView : Explorer)(connection);
document.body.append(element);
element.focus({ preventScroll: true });
