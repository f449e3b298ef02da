// The page's records, and how elements are made. Their text only ever goes into text nodes, never into markup.

const byId = (id) => document.getElementById(id);
const { signals, runs, problems } = JSON.parse(byId("data").textContent);
const entries = problems.flatMap((problem) => problem.entries.map((entry) => Object.assign(entry, { problem })));
const sources = [...new Set(problems.map((problem) => problem.source))];

// A solution's key names it in an address. It is its id, numbered if an earlier solution has the same.
const entryByKey = new Map();
const timesMet = new Map();
for (const entry of entries) {
  entry.key = entry.id;
  while (entryByKey.has(entry.key)) {
    timesMet.set(entry.id, (timesMet.get(entry.id) ?? 1) + 1);
    entry.key = `${entry.id} (${timesMet.get(entry.id)})`;
  }
  entryByKey.set(entry.key, entry);
}

const isGiven = (value) => value !== null && value !== undefined;
const range = (start, end) => Array.from({ length: Math.max(end - start, 0) }, (_, offset) => start + offset);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Each signal that rates a solution, with what it makes of it.
const opinionsOf = (entry) =>
  signals.filter(({ key }) => Object.hasOwn(entry.signals, key)).map((signal) => [signal, entry.signals[signal.key]]);

// A file may have a solution's values without its text.
const stepCount = (entry) => Math.max(entry.steps?.length ?? 0, ...opinionsOf(entry).map(([, { values }]) => values.length));
const droppedSteps = (entry) => (entry.kept ? range(0, stepCount(entry)).filter((step) => !entry.kept.includes(step)) : []);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => isGiven(child) && child !== false));
  return made;
}

const titled = (title, made) => Object.assign(made, { title });

function button(className, label, action) {
  const made = Object.assign(element("button", className, label), { type: "button" });
  made.addEventListener("click", action);
  return made;
}
