"use strict";
// Lists the page's records. Their text only ever goes into text nodes, never into markup.
(() => {
  const PAGE_SIZE = 20;
  const [UNFOLDED_CHARACTERS, UNFOLDED_LINES, GLIMPSE] = [500, 8, 90];
  const MATHML = "http://www.w3.org/1998/Math/MathML";

  const byId = (id) => document.getElementById(id);
  const problems = JSON.parse(byId("data").textContent);
  const formulas = JSON.parse(byId("formulas").textContent);
  const spans = new RegExp(formulas.spans, "g");
  const entries = problems.flatMap((problem) => problem.entries.map((entry) => Object.assign(entry, { problem })));
  const signalsOf = (entry) => new Map(Object.entries(entry.signals ?? {}));
  const fields = [...new Set(entries.flatMap((entry) => [...signalsOf(entry).keys()]))];
  const short = (field) => field.replace(/^step_/, "");

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
    return made;
  }

  // Every element is made anew as MathML, so a formula can hold no link, image or other HTML.
  function asMathML(node) {
    if (node.nodeType !== Node.ELEMENT_NODE) return node.textContent;
    const made = document.createElementNS(MATHML, node.localName);
    for (const { name, value } of node.attributes) if (name !== "id" && name !== "href") made.setAttribute(name, value);
    made.append(...(node.localName === "mtext" ? [node.textContent] : [...node.childNodes].map(asMathML)));
    return made;
  }

  // A formula that could not be converted is shown as it was written.
  function formula(written) {
    const mathml = formulas.mathml[written];
    return mathml ? asMathML(new DOMParser().parseFromString(mathml, "text/html").body.firstChild) : written;
  }

  function text(content, isCode, className = "") {
    const made = element("div", `text ${isCode ? "code" : ""} ${className}`);
    let position = 0;
    for (const span of isCode ? [] : content.matchAll(spans)) {
      const [whole, dollars, brackets, environment] = span;
      const displayed = dollars ?? brackets ?? environment;
      const before = content.slice(position, span.index);
      made.append(displayed ? before.trimEnd() : before);
      made.append(whole.startsWith("```") ? element("span", "code", whole) : formula(whole));
      position = span.index + whole.length;
      while (displayed && /\s/.test(content[position] ?? "")) position += 1;
    }
    made.append(content.slice(position));
    return made;
  }

  // JSON is laid out only if that changes no value: a long number or a repeated key would not survive parsing.
  function asData(written) {
    try {
      const value = JSON.parse(written);
      const bare = (json) => json.replace(/\s+|\.0+\b/g, "");
      return typeof value === "object" && bare(JSON.stringify(value)) === bare(written) ? value : null;
    } catch {
      return null;
    }
  }

  function call(written) {
    const { name, arguments: given } = asData(written) ?? {};
    if (typeof name !== "string" || !given || typeof given !== "object") return element("div", "text code call", written);
    const rows = Object.entries(given).flatMap(([key, value]) =>
      [element("dt", "", key), element("dd", "text", typeof value === "string" ? value : JSON.stringify(value))]);
    return element("div", "code call", element("span", "kind", "calls "), element("b", "", name), rows.length > 0 && element("dl", "", ...rows));
  }

  function stepText(step, problem) {
    if (!problem.is_run) return text(step, problem.is_code);
    const parts = step.split(/^<tool_call>([^\n]*)<\/tool_call>$/m);
    return element("div", "turn", ...parts.map((part, index) => (index % 2 ? call(part) : Boolean(part.trim()) && element("div", "text", part.trim()))));
  }

  // A long text of a run shows only `glimpse` until it is opened.
  function longText(written, glimpse, content) {
    if (written.length <= UNFOLDED_CHARACTERS && written.split("\n").length <= UNFOLDED_LINES) return content();
    return folded(`${glimpse} (${written.length.toLocaleString("en")} characters)`, () => [content()]);
  }

  function observation(written) {
    if (written === null || written === undefined) return null;
    const data = asData(written);
    const content = () => element("div", data ? "text code" : "text", data && written.length > GLIMPSE ? JSON.stringify(data, null, 2) : written || "(nothing)");
    return element("div", "observation", element("span", "kind", "came back"), longText(written, `${written.slice(0, GLIMPSE)}…`, content));
  }

  // The user's request ends a run's problem, after a system prompt and tools that are the same for every run.
  function problemText(problem) {
    if (!problem.is_run) return text(problem.text, problem.is_code, "problem");
    const start = problem.text.lastIndexOf("\n\nUser:\n");
    const parts = start < 0 ? [["The task", problem.text]] : [["The instructions and tools", problem.text.slice(0, start)], ["The request", problem.text.slice(start + 2)]];
    return element("div", "", ...parts.map(([title, part]) => longText(part, title, () => element("div", "text problem", part))));
  }

  function valueOf(field, opinion, index) {
    const value = opinion.values[index];
    if (value === null || value === undefined) return null;
    const isBad = opinion.bad.includes(index);
    return element("span", `value ${isBad ? "bad" : "good"}`, `${short(field)} ${isBad ? "✗" : "✓"} ${value.toFixed(2)}`);
  }

  function row(index, body, values, className = "") {
    const parts = [element("span", "number", String(index)), element("div", "body", ...body), element("div", "values", ...values)];
    return element("li", `step ${className}`, ...parts);
  }

  function stepRow(entry, index) {
    const opinions = [...signalsOf(entry)];
    const flaggers = opinions.filter(([, opinion]) => opinion.first === index).map(([field]) => short(field));
    const isDropped = Boolean(entry.kept) && !entry.kept.includes(index);
    const needed = entry.parents?.[index]?.length ? `needs ${entry.parents[index].join(", ")}` : "";
    const about = [entry.kept ? (isDropped ? "dropped by the filter" : "kept") : "", needed].filter(Boolean).join("; ");
    const body = [
      stepText(entry.steps[index] ?? "", entry.problem),
      entry.label === index && element("span", "mark truth", "▶ the labelled first error"),
      entry.label !== index && entry.wrong.includes(index) && element("span", "mark truth", "▷ also labelled wrong"),
      flaggers.length > 0 && element("span", "mark", `⚑ first error by ${flaggers.join(", ")}`),
      ...opinions.map(([field, { reasons }]) => Boolean(reasons[index]) && text(`${short(field)}: ${reasons[index]}`, false, "reason")),
      ...opinions.map(([field, opinion]) => Math.max(opinion.first ?? 0, 0) === index && replies(field, opinion)),
      Boolean(about) && element("div", "about", about),
      observation(entry.observations?.[index]),
    ];
    const values = opinions.map(([field, opinion]) => valueOf(field, opinion, index));
    return row(index, body, values, `${entry.label === index ? "wrong" : ""} ${isDropped ? "dropped" : ""}`);
  }

  function folded(title, content) {
    const made = element("details", "", element("summary", "", title));
    made.addEventListener("toggle", () => made.append(...content()), { once: true });
    return made;
  }

  function replies(field, opinion) {
    const written = opinion.replies.filter(Boolean);
    return written.length > 0 && folded(`The judge's reasons (${short(field)})`, () => written.map((reply) => text(reply, false, "problem")));
  }

  function pairRows({ chosen, rejected, problem, ...entry }) {
    const sides = { chosen: chosen ?? [], rejected: rejected ?? [] };
    const returned = (side, index) => entry[`${side}_observations`]?.[index];
    const body = (side, index) => [stepText(sides[side][index], problem), observation(returned(side, index))];
    const isShared = (index) => chosen[index] === rejected[index] && returned("chosen", index) === returned("rejected", index);
    let shared = 0;
    while (shared < Math.min(sides.chosen.length, sides.rejected.length) - 1 && isShared(shared)) shared += 1;
    const rows = sides.chosen.slice(0, shared).map((_, index) => row(index, body("chosen", index), []));
    for (const [side, steps] of Object.entries(sides)) {
      const label = `${side === "chosen" ? "✓" : "✗"} ${side} ${entry[`${side}_value`]?.toFixed(2) ?? ""}`;
      const chip = () => element("span", `value ${side === "chosen" ? "good" : "bad"}`, label);
      rows.push(...steps.slice(shared).map((_, index) => row(shared + index, body(side, shared + index), [chip()])));
    }
    return rows;
  }

  function shape(tag, attributes, ...children) {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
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
    return element("div", "scroll", shape("svg", size, ...arcs, ...nodes), element("div", "about", about));
  }

  const turnAt = (solution, depth) => JSON.stringify([solution.observations?.[depth - 1], solution.steps[depth]]);

  // Steps without a fork stay at one level, so that deep trees fit.
  function branches(solutions, depth) {
    const groups = new Map();
    for (const solution of solutions.filter((each) => each.steps.length > depth)) {
      groups.set(turnAt(solution, depth), [...(groups.get(turnAt(solution, depth)) ?? []), solution]);
    }
    return [...groups.values()].map((group) => {
      const steps = element("ol", "steps");
      let index = depth;
      do steps.append(treeRow(group, index++));
      while (group.every((each) => each.steps.length > index && turnAt(each, index) === turnAt(group[0], index)));
      return element("li", "", steps, element("ul", "", ...branches(group, index)));
    });
  }

  function treeRow(group, index) {
    const rated = (field) => group.map((each) => signalsOf(each).get(field)).find((opinion) => (opinion?.values[index] ?? null) !== null);
    const ended = group.filter((each) => each.steps.length === index + 1 && "correct" in each);
    const ending = ended.length < group.length ? `${ended.length} of them ending here, graded` : "final answer:";
    const grade = ended.length > 0 && `${ending} ${ended[0].correct ? "right" : "wrong"}`;
    const about = [group.length > 1 && `${group.length} solutions`, grade].filter(Boolean);
    const body = [stepText(group[0].steps[index], group[0].problem), about.length > 0 && element("div", "about", about.join("; "))];
    return row(index, body, fields.map((field) => rated(field) && valueOf(field, rated(field), index)));
  }

  function facts(entry) {
    const label = entry.label ?? null;
    return [
      label === null ? "" : label < 0 ? "labelled sound" : `labelled wrong at step ${label}`,
      "correct" in entry ? (entry.problem.is_run ? ["✗ failed", "✓ succeeded"] : ["✗ wrong answer", "✓ right answer"])[Number(entry.correct)] : "",
      entry.final_answer && !entry.problem.is_code ? `answers ${entry.final_answer}` : "",
      entry.answer ? `gold ${entry.answer}` : "",
      entry.grade_reason ? `${entry.grade}: ${entry.grade_reason}` : "",
      entry.finish === "length" ? "cut off" : "",
      entry.subset,
      sources.length > 1 ? entry.problem.source : "",
    ].filter(Boolean).join(" · ");
  }

  function card(entry) {
    const { problem } = entry;
    const length = Math.max(entry.steps?.length ?? 0, ...[...signalsOf(entry).values()].map((opinion) => opinion.values.length));
    const rows = entry.steps ? Array.from({ length }, (_, index) => stepRow(entry, index)) : pairRows(entry);
    const solutions = problem.entries.filter((each) => each.steps?.length);
    const tree = () => [element("ul", "tree", ...branches(solutions, 0))];
    return element("article", "",
      element("h3", "", entry.id),
      element("p", "facts", facts(entry)),
      problemText(problem),
      ...problem.images.map((src) => Object.assign(element("img", "picture"), { src, alt: "The problem's image" })),
      element("ol", "steps", ...rows),
      Boolean(entry.parents?.length) && graph(entry),
      solutions.length > 1 && folded(`The tree of this problem's ${solutions.length} solutions`, tree),
    );
  }

  const controls = Object.fromEntries(["search", "kind", "signal", "other", "source"].map((id) => [id, byId(id)]));
  const sources = [...new Set(problems.map((problem) => problem.source))];
  const first = (entry, control = controls.signal) => signalsOf(entry).get(control.value)?.first ?? null;
  const isLabelled = (entry) => (entry.label ?? null) !== null;
  const isJudged = (entry) => isLabelled(entry) && signalsOf(entry).has(controls.signal.value);
  const hasLabels = entries.some(isLabelled) && fields.length > 0;
  const hasGrades = entries.some((entry) => "correct" in entry);
  // Each filter: its wording, whether the data allows it, and its test.
  const KINDS = {
    all: ["everything", true, () => true],
    misses: ["misses: the first error is not found", hasLabels, (e) => isJudged(e) && e.label >= 0 && first(e) !== e.label],
    alarms: ["false alarms: a sound solution is flagged", hasLabels, (e) => isJudged(e) && e.label < 0 && (first(e) ?? -1) >= 0],
    disagreements: ["two signals disagree", fields.length > 1, (e) => first(e) !== null && first(e, controls.other) !== null && first(e) !== first(e, controls.other)],
    flagged: ["flagged by the signal", fields.length > 0, (e) => (first(e) ?? -1) >= 0],
    wrong: ["wrong final answers", hasGrades, (e) => e.correct === false],
    right: ["right final answers", hasGrades, (e) => e.correct === true],
  };
  let matching = [];
  let page = 0;

  function fill(control, options) {
    control.append(...options.map(([value, label]) => new Option(label, value)));
    control.parentElement.hidden = options.length < 2;
  }

  function show() {
    const pages = Math.max(Math.ceil(matching.length / PAGE_SIZE), 1);
    byId("list").replaceChildren(...matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(card));
    byId("count").textContent = `${matching.length.toLocaleString("en")} of ${entries.length.toLocaleString("en")} match.`;
    byId("page").textContent = `Page ${page + 1} of ${pages}`;
    byId("previous").disabled = page === 0;
    byId("next").disabled = page + 1 >= pages;
  }

  function filter() {
    const sought = controls.search.value.trim().toLowerCase();
    const searched = (e) => (e.searched ??= [e.id, e.problem.text, e.steps, e.observations, e.chosen, e.rejected, e.subset].flat().join("\n").toLowerCase());
    const isInFile = (entry) => !controls.source.value || entry.problem.source === controls.source.value;
    matching = entries.filter((e) => isInFile(e) && KINDS[controls.kind.value][2](e) && (!sought || searched(e).includes(sought)));
    controls.other.parentElement.hidden = controls.kind.value !== "disagreements";
    page = 0;
    show();
  }

  fill(controls.kind, Object.entries(KINDS).filter(([, kind]) => kind[1]).map(([name, kind]) => [name, kind[0]]));
  for (const control of [controls.signal, controls.other]) fill(control, fields.map((field) => [field, field]));
  controls.other.selectedIndex = Math.min(1, fields.length - 1);
  fill(controls.source, [["", "all"], ...(sources.length > 1 ? sources : []).map((source) => [source, source])]);
  byId("filters").addEventListener("input", filter);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    byId(id).addEventListener("click", () => {
      page += step;
      show();
      document.querySelector("#records h2").focus();
    });
  }
  filter();
})();
