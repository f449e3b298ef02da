// The rows of a solution's steps, folded around those that matter, and the rows of a pair.

// A solution is folded if it has more steps or characters than this.
const [MOST_UNFOLDED_STEPS, MOST_UNFOLDED_CHARACTERS] = [14, 6000];
// A step is shown for context only if it has no more characters than this.
const SHORT_STEP = 700;
const [STEPS_AT_A_CLICK, HITS_UNFOLDED] = [5, 3];

function valueChip(signal, { values, bad, open }, index) {
  if (!isGiven(values[index])) return null;
  const [className, symbol] = bad.includes(index) ? ["bad", "✗"] : open.includes(index) ? ["open", "?"] : ["good", "✓"];
  return titled(signal.meaning, element("span", `value ${className}`, `${signal.short} ${symbol} ${values[index].toFixed(2)}`));
}

function row(number, body, values, className = "") {
  const parts = [element("span", "number", number), element("div", "body", ...body), element("div", "values", ...values)];
  return element("li", `step ${className}`, ...parts);
}

// The filter has a threshold of its own, so it may keep a step that has a cross.
function filtering(entry, index, hasCross) {
  if (!entry.kept) return null;
  if (!entry.kept.includes(index)) {
    const reason = entry.drop_reasons[index] ?? "the file gives no reason, which filtering it again would add";
    return element("div", "about drop", `Dropped by the filter${entry.filtered_by ? `, which goes by ${entry.filtered_by}` : ""}: `, marked(reason), ".");
  }
  const limit = isGiven(entry.risk_threshold) ? `, ${entry.risk_threshold.toFixed(2)}` : "";
  return hasCross && element("div", "about", `Kept despite its ✗, since its risk is within the filter's own threshold${limit}.`);
}

const replyStep = (opinion) => Math.max(opinion.first ?? 0, 0);

function replies(signal, opinion) {
  const written = opinion.replies.filter(Boolean);
  return written.length > 0 && folded(`What ${signal.name} wrote`, written, () => written.map((reply) => prose(reply, "reply")));
}

function stepRow(entry, index) {
  const opinions = opinionsOf(entry);
  const flaggers = opinions.filter(([, opinion]) => opinion.first === index).map(([signal]) => signal.short);
  const needed = entry.parents?.[index] ?? [];
  const body = [
    index < entry.steps.length ? stepText(entry.steps[index], entry.problem) : element("div", "about", "(no text)"),
    entry.label === index && element("span", "tag truth", "▶ the labelled first error"),
    entry.label !== index && entry.wrong.includes(index) && element("span", "tag truth", "▷ also labelled wrong"),
    flaggers.length > 0 && element("span", "tag flag", `⚑ first error by ${flaggers.join(", ")}`),
    canBeMarked(entry) && element("span", "tag yours", "✎ your mark: the first wrong step"),
    ...opinions.map(([signal, { reasons }]) => Boolean(reasons[index]) && element("div", "text reason", `${signal.short}: `, typeset(reasons[index]))),
    ...opinions.map(([signal, opinion]) => replyStep(opinion) === index && replies(signal, opinion)),
    needed.length > 0 && element("div", "about", `Needs step${needed.length > 1 ? "s" : ""} ${needed.join(", ")}.`),
    filtering(entry, index, opinions.some(([, { bad }]) => bad.includes(index))),
    observation(entry.observations?.[index]),
  ];
  const values = opinions.map(([signal, opinion]) => valueChip(signal, opinion, index));
  const number = titled("The address of this step", link("", String(index), { solution: entry.key, step: index }));
  const isDropped = Boolean(entry.kept) && !entry.kept.includes(index);
  const made = row(number, body, values, `${entry.label === index ? "wrong" : ""} ${isDropped ? "dropped" : ""}`);
  if (canBeMarked(entry)) made.append(markButton(entry, index, "✎", `Mark step ${index} as the first wrong step`));
  made.dataset.step = index;
  made.tabIndex = -1;
  return made;
}

function stepsWithHits(entry) {
  const opinions = opinionsOf(entry).map(([, opinion]) => opinion);
  const texts = (index) => [
    ...[entry.steps, entry.observations, entry.drop_reasons].map((each) => each?.[index]),
    ...opinions.flatMap((opinion) => [opinion.reasons[index], ...(replyStep(opinion) === index ? opinion.replies : [])]),
  ];
  return sought ? range(0, stepCount(entry)).filter((index) => hasHit(...texts(index))) : [];
}

// The steps that a reader has come to see, the most telling first.
function stepsOfNote(entry) {
  const flagged = opinionsOf(entry).map(([, opinion]) => opinion.first);
  const noted = [markOf(entry), ...flagged, entry.label, entry.failed[0], droppedSteps(entry)[0]];
  return [...stepsWithHits(entry).slice(0, HITS_UNFOLDED), ...noted].filter((step) => isGiven(step) && step >= 0);
}

function isLong(entry) {
  const characters = entry.steps.reduce((sum, step) => sum + step.length, 0);
  return stepCount(entry) > MOST_UNFOLDED_STEPS || (entry.steps.length > 4 && characters > MOST_UNFOLDED_CHARACTERS);
}

// The list of a solution's steps. What the reader has unfolded stays so in every view.
class StepList {
  constructor(entry) {
    this.entry = entry;
    this.count = stepCount(entry);
    this.element = element("ol", "steps");
    this.rows = new Map();
    entry.unfolded ??= new Set();
    const noted = stepsOfNote(entry);
    this.first = noted[0] ?? 0;
    const around = [this.first, ...noted].flatMap((step) => this.withContext(step));
    this.shown = new Set(isLong(entry) ? [...around, ...[this.count - 1].filter((last) => this.isShort(last))] : range(0, this.count));
    this.draw();
  }

  isShort(step) {
    return (this.entry.steps[step] ?? "").length <= SHORT_STEP;
  }

  withContext(step) {
    return [step, ...[step - 1, step + 1].filter((each) => this.isShort(each))];
  }

  draw() {
    const isOpen = (step) => step < 0 || step >= this.count || this.shown.has(step) || this.entry.unfolded.has(step);
    // A fold takes as much room as a short step, so it never hides only that.
    const isShown = (step) => isOpen(step) || (this.isShort(step) && isOpen(step - 1) && isOpen(step + 1));
    const children = [];
    for (let step = 0; step < this.count; step += 1) {
      const start = step;
      if (isShown(step)) {
        if (!this.rows.has(step)) this.rows.set(step, stepRow(this.entry, step));
        children.push(this.rows.get(step));
        continue;
      }
      while (!isShown(step + 1)) step += 1;
      children.push(this.fold(start, step + 1));
    }
    this.element.replaceChildren(...children);
  }

  fold(start, end) {
    const opener = (label, from, to) => button("", label, () => this.unfold(range(from, to)).focus({ preventScroll: true }));
    const isWide = end - start > 2 * STEPS_AT_A_CLICK;
    return element("li", "fold",
      isWide && start > 0 && opener(`↓ Next ${STEPS_AT_A_CLICK}`, start, start + STEPS_AT_A_CLICK),
      opener(end - start > 1 ? `Show steps ${start} to ${end - 1}` : `Show step ${start}`, start, end),
      isWide && opener(`↑ Previous ${STEPS_AT_A_CLICK}`, end - STEPS_AT_A_CLICK, end),
    );
  }

  // Returns the row of the first of the steps.
  unfold(steps) {
    for (const step of steps) this.entry.unfolded.add(step);
    this.draw();
    return this.rows.get(steps[0]);
  }

  // Unfolds a step with its context, and gives it the focus.
  goTo(step, block = "nearest") {
    const within = Math.min(Math.max(step, 0), this.count - 1);
    const found = this.unfold(this.withContext(within));
    found?.focus({ preventScroll: true });
    found?.scrollIntoView({ block });
  }
}

function pairRows({ chosen, rejected, problem, ...entry }) {
  const sides = { chosen: chosen ?? [], rejected: rejected ?? [] };
  const returned = (side, index) => entry[`${side}_observations`]?.[index];
  const body = (side, index) => [stepText(sides[side][index], problem), observation(returned(side, index))];
  const isShared = (index) => chosen[index] === rejected[index] && returned("chosen", index) === returned("rejected", index);
  let shared = 0;
  while (shared < Math.min(sides.chosen.length, sides.rejected.length) - 1 && isShared(shared)) shared += 1;
  const rows = range(0, shared).map((index) => row(String(index), body("chosen", index), []));
  for (const [side, steps] of Object.entries(sides)) {
    const label = `${side === "chosen" ? "✓" : "✗"} ${side} ${entry[`${side}_value`]?.toFixed(2) ?? ""}`;
    const chip = () => element("span", `value side ${side === "chosen" ? "good" : "bad"}`, label);
    rows.push(...range(shared, steps.length).map((index) => row(String(index), body(side, index), [chip()])));
  }
  return rows;
}
