// Shows the view that the address names: the solutions that match, in their order, or one solution or tree.

const PAGE_SIZE = 20;
const controls = Object.fromEntries(["search", "show", "signal", "against", "order", "file"].map((id) => [id, byId(id)]));

const rates = (entry, control) => Object.hasOwn(entry.signals, control.value);
const firstBy = (entry, control) => (rates(entry, control) ? entry.signals[control.value].first : null);
const first = (entry) => firstBy(entry, controls.signal);
const isJudged = (entry) => isGiven(entry.label) && rates(entry, controls.signal);
const some = (test) => entries.some(test);
const hasLabels = signals.length > 0 && some((entry) => isGiven(entry.label));

// What the list can be narrowed to. `bySignal` is how many signals it depends on, and `offered` whether the data has it.
const KINDS = {
  ...(runs.length > 0 && { mistakes: { label: "the evaluation's mistakes", test: (e) => e.mistakes.length > 0 } }),
  ...Object.fromEntries((runs.length > 1 ? runs : []).map(({ name }, run) =>
    [`mistakes-${run + 1}`, { label: `the mistakes of ${name}`, test: (e) => e.mistakes.includes(run) }])),
  all: { label: "everything", test: () => true },
  misses: { label: "misses: the first error is not found", offered: hasLabels, bySignal: 1, test: (e) => isJudged(e) && e.label >= 0 && first(e) !== e.label },
  alarms: { label: "false alarms: a sound solution is flagged", offered: hasLabels, bySignal: 1, test: (e) => isJudged(e) && e.label < 0 && (first(e) ?? -1) >= 0 },
  disagreements: {
    label: "two signals disagree", offered: signals.length > 1, bySignal: 2,
    test: (e) => isGiven(first(e)) && isGiven(firstBy(e, controls.against)) && first(e) !== firstBy(e, controls.against),
  },
  flagged: { label: "flagged by a signal", offered: signals.length > 0, bySignal: 1, test: (e) => (first(e) ?? -1) >= 0 },
  failed: { label: "failed checks", offered: some((e) => e.failed?.length), test: (e) => e.failed?.length > 0 },
  dropped: { label: "steps dropped by the filter", offered: some((e) => e.kept), test: (e) => e.kept?.length < stepCount(e) },
  wrong: { label: "wrong final answers", offered: some((e) => "correct" in e), test: (e) => e.correct === false },
  right: { label: "right final answers", offered: some((e) => "correct" in e), test: (e) => e.correct === true },
  marked: { label: "marked by you", offered: some(canBeMarked), test: (e) => canBeMarked(e) && markOf(e) !== null },
};

// Each order sorts by a number, and puts the solutions that have none last.
const isInferred = some((entry) => isGiven(entry.sureness));
const ORDERS = {
  given: { label: "as given", rank: () => 0 },
  unsure: {
    label: "least sure first", offered: isInferred, rank: (e) => e.sureness ?? 2,
    advice: "Corrections of these help training most. They are no fair sample, so do not calibrate or evaluate on them.",
  },
  sure: { label: "surest first", offered: isInferred, rank: (e) => -(e.sureness ?? -1) },
  random: {
    label: "random", rank: (e) => parseInt(e.digest.slice(0, 12), 16),
    advice: "To label a sample for a calibration or an evaluation, show everything, and mark these in order without skipping any.",
  },
};

function searchedText(entry) {
  const opinions = opinionsOf(entry).flatMap(([, opinion]) => [...opinion.reasons, ...opinion.replies]);
  const names = ["id", "steps", "observations", "chosen", "rejected", "chosen_observations", "rejected_observations", "drop_reasons",
    "subset", "run", "answer", "final_answer", "grade_reason"];
  const facts = [entry.generator ?? entry.model, ...hiddenFacts(entry).map(([, value]) => value)];
  return [entry.problem.text, ...names.flatMap((name) => entry[name]), ...opinions, ...facts].filter(Boolean).join("\n");
}

function matchingEntries() {
  const isInFile = (entry) => !controls.file.value || entry.problem.source === controls.file.value;
  const isFound = (entry) => !sought || hasHit((entry.searched ??= searchedText(entry)));
  const { rank } = ORDERS[controls.order.value];
  return entries.filter((e) => isInFile(e) && KINDS[controls.show.value].test(e) && isFound(e)).sort((one, other) => rank(one) - rank(other));
}

function offer(control, options) {
  control.append(...options.map(([value, label]) => new Option(label, value)));
}

const offered = (table) => Object.entries(table).filter(([, each]) => each.offered ?? true).map(([name, { label }]) => [name, label]);
// The signal that an evaluation measured comes first.
const measured = runs.map((run) => run.signal);
const signalChoices = [...signals].sort((one, other) => measured.includes(other.key) - measured.includes(one.key));
offer(controls.show, offered(KINDS));
offer(controls.order, offered(ORDERS));
for (const control of [controls.signal, controls.against]) offer(control, signalChoices.map(({ key, name }) => [key, name]));
offer(controls.file, [["", "all"], ...sources.map((source) => [source, source])]);
const DEFAULTS = { search: "", show: controls.show.value, signal: controls.signal.value, against: signalChoices[1]?.key, order: "given", file: "" };

function setControls(view) {
  for (const [name, control] of Object.entries(controls)) {
    const isKnown = name in view && (name === "search" || [...control.options].some((option) => option.value === view[name]));
    const value = (isKnown ? view[name] : DEFAULTS[name]) ?? "";
    if (control.value !== value) control.value = value;
  }
  const { bySignal = 0 } = KINDS[controls.show.value];
  const isNeeded = { signal: bySignal > 0 && signals.length > 1, against: bySignal > 1, file: sources.length > 1 };
  for (const [name, needed] of Object.entries(isNeeded)) controls[name].parentElement.hidden = !needed;
  searchFor(controls.search.value);
}

// The legend has only the signals and the marks that are in view.
function showLegend(shown) {
  const inView = signals.filter(({ key }) => shown.some((entry) => Object.hasOwn(entry.signals, key)));
  byId("signals").replaceChildren(...inView.flatMap(({ short, name, meaning, rule }) => [
    element("dt", "", short),
    element("dd", "", `${name === `the ${short}` ? "" : `This is ${name}. `}${meaning} A ✗ marks ${rule}.`),
  ]));
  for (const each of document.querySelectorAll("#legend [data-for]")) each.hidden = !byId("list").querySelector(each.dataset.for);
}

function showPage(view) {
  const matching = matchingEntries();
  const pages = Math.max(Math.ceil(matching.length / PAGE_SIZE), 1);
  const page = Math.min(Math.max(parseInt(view.page, 10) || 1, 1), pages);
  const shown = matching.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  const turn = (id, label, to) => to >= 1 && to <= pages && Object.assign(link("", label, { page: to > 1 ? to : null }), { id });
  byId("list").replaceChildren(...shown.map(card));
  byId("count").replaceChildren(`${matching.length.toLocaleString("en")} of ${entries.length.toLocaleString("en")} match. ${ORDERS[controls.order.value].advice ?? ""}`.trim());
  byId("pages").replaceChildren(...[turn("previous", "← Previous", page - 1), `Page ${page} of ${pages}`, turn("next", "Next →", page + 1)].filter(Boolean));
  return shown;
}

function showOne(view) {
  const entry = entryByKey.get(view.solution ?? view.tree);
  byId("list").replaceChildren(...(entry ? ["solution" in view ? card(entry) : treeCard(entry)] : []));
  byId("count").replaceChildren(entry ? "" : "This page has no solution of that name. ", link("", "← Back to the list", {}));
  byId("pages").replaceChildren();
  return !entry ? [] : "solution" in view ? [entry] : entry.problem.entries;
}

function showView() {
  const view = addressedView();
  const isOne = "solution" in view || "tree" in view;
  setControls(view);
  byId("filters").hidden = isOne;
  showLegend(isOne ? showOne(view) : showPage(view));
}

// A new address is scrolled to. One that the reader has come back to is where the browser left it.
function arrive() {
  const isNew = history.state === null;
  showView();
  const { step } = addressedView();
  const steps = /^\d+$/.test(step) && stepsOfCard.get(byId("list").firstChild);
  if (isNew && location.hash.startsWith("#solutions")) {
    byId("solutions").querySelector("h2").focus({ preventScroll: true });
    byId("solutions").scrollIntoView();
  }
  if (steps) steps.goTo(Number(step), "center");
  history.replaceState({}, "");
}

// Each change is a step in the history, but all that is typed in one go is one step.
byId("filters").addEventListener("input", ({ target }) => {
  const isTyping = target === controls.search;
  const address = addressWith({ [target.id]: target.value === DEFAULTS[target.id] ? null : target.value, page: null });
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", address);
  showView();
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
addEventListener("popstate", arrive);
byId("legend").open = matchMedia("(min-width: 40rem)").matches;
arrive();
showMarks();
