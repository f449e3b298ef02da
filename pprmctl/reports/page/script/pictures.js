// A solution's strip of values and its graph, and the tree of a problem's solutions.

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// One line of the strip: a bar for each value, and a full-height mark for each step in `marks`. A click goes to a step.
function stripLine(steps, name, values, marks, markClass) {
  const bars = (heights) => heights.map(([step, height]) => `M${step + 0.08} 1v${-height}h.84V1z`).join("");
  const rated = values.flatMap((value, step) => (isGiven(value) ? [[step, Math.min(Math.max(value, 0.06), 1)]] : []));
  const drawn = shape("svg", { viewBox: `0 0 ${steps.count} 1`, preserveAspectRatio: "none", role: "img", "aria-label": `${name}, at each step` },
    shape("path", { class: "bars", d: bars(rated.filter(([step]) => !marks.includes(step))) }),
    shape("path", { class: markClass, d: bars(marks.map((step) => [step, 1])) }),
  );
  const line = element("div", "line", drawn);
  line.style.maxWidth = `${1.5 * steps.count}rem`;
  const stepAt = ({ clientX }) => {
    const { left, width } = drawn.getBoundingClientRect();
    const [step, stepsInReach] = [((clientX - left) / width) * steps.count, (4 / width) * steps.count];
    // Where the bars are too thin to aim at, a click near a mark means that mark.
    const near = stepsInReach > 0.5 ? marks.filter((each) => Math.abs(each + 0.5 - step) <= stepsInReach) : [];
    return near.sort((one, other) => Math.abs(one + 0.5 - step) - Math.abs(other + 0.5 - step))[0] ?? Math.min(Math.floor(step), steps.count - 1);
  };
  line.addEventListener("click", (event) => steps.goTo(stepAt(event), "center"));
  line.addEventListener("pointermove", (event) => {
    const step = stepAt(event);
    line.title = `Step ${step}${isGiven(values[step]) ? `: ${values[step].toFixed(2)}` : ""}`;
  });
  return [element("span", "about", name), line];
}

function strip(steps) {
  const { entry } = steps;
  const labelled = entry.label >= 0 && isGiven(entry.label) ? [...new Set([entry.label, ...entry.wrong])] : [];
  const others = [["labelled wrong", labelled, "crosses"], ["dropped", droppedSteps(entry), "drops"], ["search hits", stepsWithHits(entry), "hits"]];
  const lines = [
    ...opinionsOf(entry).map(([signal, { values, bad }]) => stripLine(steps, signal.short, values, bad, "crosses")),
    ...others.filter(([, marks]) => marks.length > 0).map(([name, marks, markClass]) => stripLine(steps, name, [], marks, markClass)),
  ];
  return element("div", "strip", ...(lines.length > 0 ? lines.flat() : stripLine(steps, "steps", [], [], "")));
}

function graph({ parents, kept }) {
  const x = (index) => 18 + 46 * index;
  const rise = (span) => Math.min(14 + 9 * span, 90);
  const base = 6 + rise(Math.max(1, ...parents.map((needed, index) => index - Math.min(index, ...needed))));
  const arcs = parents.flatMap((needed, index) =>
    needed.map((from) => shape("path", { d: `M${x(from)} ${base} A${23 * (index - from)} ${rise(index - from)} 0 0 1 ${x(index)} ${base}` })),
  );
  const nodes = parents.map((_, index) =>
    shape("g", { class: kept && !kept.includes(index) ? "dropped" : "" },
      shape("circle", { cx: x(index), cy: base, r: 13 }), shape("text", { x: x(index), y: base + 4 }, String(index))),
  );
  const about = `An arc joins each step to an earlier one that it needs.${kept ? " The filter dropped the dashed steps." : ""}`;
  const size = { class: "graph", width: x(parents.length), height: base + 16, role: "img", "aria-label": about };
  return [element("div", "scroll", shape("svg", size, ...arcs, ...nodes)), element("div", "about", about)];
}

const turnAt = (solution, depth) => JSON.stringify([solution.observations?.[depth - 1], solution.steps[depth]]);

function outcomes(solutions) {
  const graded = solutions.filter((each) => "correct" in each);
  if (graded.length === 0) return "";
  const right = graded.filter((each) => each.correct).length;
  return solutions.length === 1 ? `, with the ${right ? "right" : "wrong"} answer` : `, ${right} with the right answer`;
}

// `group` holds the solutions that pass through the step.
function treeRow(group, index) {
  const ended = group.filter((each) => each.steps.length === index + 1);
  const passing = ended.length < group.length && group.length > 1 && `${counted(group.length, "solution")} come this way${outcomes(group)}. `;
  const ending = ended.length > 0 && link("", `${counted(ended.length, "solution")} end${ended.length > 1 ? "" : "s"} here${outcomes(ended)}.`, { solution: ended[0].key });
  const chips = signals.map((signal) => {
    const opinion = group.map((each) => each.signals[signal.key]).find(isGiven);
    return isGiven(opinion) && valueChip(signal, opinion.in_tree ?? opinion, index);
  });
  const about = Boolean(passing || ending) && element("div", "about", passing, ending);
  return row(String(index), [stepText(group[0].steps[index], group[0].problem), about], chips);
}

// Steps without a fork stay at one level, so that deep trees fit.
function branches(solutions, depth) {
  const groups = Map.groupBy(solutions.filter((each) => each.steps?.length > depth), (each) => turnAt(each, depth));
  return [...groups.values()].map((group) => {
    const steps = element("ol", "steps");
    let index = depth;
    do steps.append(treeRow(group, index++));
    while (group.every((each) => each.steps.length > index && turnAt(each, index) === turnAt(group[0], index)));
    return element("li", "", steps, element("ul", "", ...branches(group, index)));
  });
}
