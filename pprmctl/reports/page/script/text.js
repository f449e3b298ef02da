// Shows a text with its formulas, and marks what the reader searches for.

const formulas = JSON.parse(byId("formulas").textContent);
const spans = new RegExp(formulas.spans, "g");
const MATHML = "http://www.w3.org/1998/Math/MathML";
const LINES = { mover: "overline", munder: "underline" };

// What is searched for, as a pattern that ignores case; null if nothing is.
let sought = null;

function searchFor(words) {
  sought = words.trim() ? new RegExp(words.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu") : null;
}

const hasHit = (...texts) => sought !== null && texts.some((each) => isGiven(each) && each.search(sought) >= 0);
const hitsIn = (content) => (sought ? [...content.matchAll(sought)].map((hit) => [hit.index, hit.index + hit[0].length]) : []);

// Returns the nodes of a plain text, in which each hit is marked.
function marked(content) {
  const made = document.createDocumentFragment();
  let position = 0;
  for (const [start, end] of hitsIn(content)) {
    made.append(content.slice(position, start), element("mark", "", content.slice(start, end)));
    position = end;
  }
  made.append(content.slice(position));
  return made;
}

// Every element is made anew as MathML, so a formula can hold no link, image or other HTML.
function asMathML(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.textContent;
  // Chromium does not stretch the character for a line over or under its base, so a border stands for it.
  const line = /^[\u0305\u0332]$/.test(node.lastChild?.textContent) && LINES[node.localName];
  const made = document.createElementNS(MATHML, line ? "mrow" : node.localName);
  for (const { name, value } of node.attributes) if (name !== "id" && name !== "href") made.setAttribute(name, value);
  if (line) made.setAttribute("class", line);
  const children = line ? [node.firstChild] : [...node.childNodes];
  made.append(...(node.localName === "mtext" ? [node.textContent] : children.map(asMathML)));
  return made;
}

function formula(written) {
  const parsed = new DOMParser().parseFromString(formulas.mathml[written], "text/html").body.firstChild;
  return titled(written, element("span", "formula", asMathML(parsed)));
}

// A formula stays as it was written if it was not converted, or if a hit lies in it, which could not be marked.
function typeset(content) {
  const made = document.createDocumentFragment();
  const hits = hitsIn(content);
  let position = 0;
  for (const span of content.matchAll(spans)) {
    const [whole, dollars, brackets, environment] = span;
    const end = span.index + whole.length;
    const isCode = whole.startsWith("```");
    const isCut = hits.some(([from, to]) => from < end && to > span.index && !(isCode && from >= span.index && to <= end));
    if (isCut || !(isCode || Object.hasOwn(formulas.mathml, whole))) continue;
    const isBlock = isCode || isGiven(dollars ?? brackets ?? environment);
    const before = content.slice(position, span.index);
    made.append(marked(isBlock ? before.trimEnd() : before), isCode ? element("div", "code", marked(whole)) : formula(whole));
    position = end;
    while (isBlock && /\s/.test(content[position] ?? "")) position += 1;
  }
  made.append(marked(content.slice(position)));
  return made;
}

const plainText = (content, className = "") => element("div", `text ${className}`, marked(content));
const prose = (content, className = "") => element("div", `text ${className}`, typeset(content));

// An answer is LaTeX without delimiters.
function answer(written) {
  const delimited = `\\(${written}\\)`;
  return /[\\^_]/.test(written) && Object.hasOwn(formulas.mathml, delimited) && !hasHit(written) ? formula(delimited) : marked(written);
}

// The content is made only when it is first opened, which it is from the start if one of `texts` has a hit.
function folded(title, texts, content) {
  const made = element("details", "", element("summary", "", title));
  made.open = hasHit(...texts);
  if (made.open) made.append(...content());
  else made.addEventListener("toggle", () => made.append(...content()), { once: true });
  return made;
}
