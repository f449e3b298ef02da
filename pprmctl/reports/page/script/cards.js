// A solution's card, and the card of a problem's tree.

// The list of steps in each card that is shown.
const stepsOfCard = new WeakMap();

// What is searched besides the texts that a card always shows. Each is shown where it has a hit.
const hiddenFacts = (entry) => [
  ["problem", entry.problem_id],
  ...opinionsOf(entry).map(([signal]) => ["rated by", signal.model]),
];

function inferredLabel(entry) {
  const first = opinionsOf(entry).find(([signal]) => signal.key.startsWith("step_soundness"))?.[1].first;
  if (!isGiven(entry.sureness)) return null;
  if (!isGiven(first)) return "inferred: an error that nothing locates";
  return `inferred: ${first < 0 ? "no error" : `first error at step ${first}`}, ${Math.round(100 * entry.sureness)}% sure`;
}

function facts(entry) {
  const { label, problem } = entry;
  const grades = problem.is_run ? ["✗ failed", "✓ succeeded"] : ["✗ wrong answer", "✓ right answer"];
  const mistaken = entry.mistakes.map((run) => runs[run].name).filter(Boolean);
  const all = [
    runs.length > 1 && mistaken.length > 0 && [`a mistake of ${mistaken.join(" and of ")}`],
    isGiven(label) && [label < 0 ? "labelled sound" : `labelled wrong at step ${label}`],
    inferredLabel(entry) && [inferredLabel(entry)],
    "correct" in entry && [element("span", entry.correct ? "right" : "not-right", grades[Number(entry.correct)])],
    entry.final_answer && !problem.is_code && ["answers ", answer(entry.final_answer)],
    entry.answer && ["gold answer ", answer(entry.answer)],
    entry.grade_reason && [`${entry.grade}: `, marked(entry.grade_reason)],
    entry.finish === "length" && ["cut off"],
    entry.kept && [`the filter kept ${entry.kept.length} of ${counted(stepCount(entry), "step")}`],
    entry.steps && isLong(entry) && !entry.kept && [counted(stepCount(entry), "step")],
    (entry.generator ?? entry.model) && ["by ", marked(entry.generator ?? entry.model)],
    ...[entry.subset, entry.run].map((name) => name && [marked(name)]),
    ...hiddenFacts(entry).map(([name, value]) => hasHit(value) && [`${name} `, marked(value)]),
    sources.length > 1 && [`in ${problem.source}`],
  ];
  return element("p", "facts", ...all.filter(Boolean).map((parts) => element("span", "", ...parts)));
}

function problemParts(problem) {
  const pictures = problem.images.map((src) => Object.assign(element("img", "picture"), { src, alt: "The problem's image" }));
  return [problemText(problem), ...pictures];
}

function solutionParts(entry, article) {
  const steps = new StepList(entry);
  stepsOfCard.set(article, steps);
  const hasText = entry.steps.length > 0;
  return [
    !hasText && steps.count > 0 && element("p", "about", "The file has this solution's values without its text, which --join FILE adds."),
    hasText && !hasOwnId(entry) && element("p", "about", "It cannot be marked, since another solution in its file has the same id."),
    isLong(entry) && strip(steps),
    steps.element,
    ...(!entry.parents?.length ? [] : isLong(entry) ? [folded("The graph of what each step needs", [], () => graph(entry))] : graph(entry)),
  ];
}

function card(entry) {
  const { problem } = entry;
  const article = Object.assign(element("article"), { tabIndex: -1 });
  const heading = element("h3", "", titled("The address of this solution", link("", marked(entry.id), { solution: entry.key })));
  article.append(element("div", "",
    element("div", "head", heading, canBeMarked(entry) && markButton(entry, -1, "✎ No wrong step", "Mark that there is no wrong step")),
    facts(entry),
    ...problemParts(problem),
    ...(entry.steps ? solutionParts(entry, article) : [element("ol", "steps", ...pairRows(entry))]),
    problem.has_tree && link("about", `The tree of this problem's ${problem.entries.length} solutions`, { tree: entry.key }),
  ));
  return article;
}

function treeCard({ problem }) {
  const about = "A step that several solutions share stands once, with the mean of the values that they give it.";
  return element("article", "", ...problemParts(problem), element("p", "about", about), element("ul", "tree", ...branches(problem.entries, 0)));
}
