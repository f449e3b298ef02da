// The reader's marks of first wrong steps. They are kept in the browser, and saved for `label --corrections`.

// A mark is stored under a digest of its solution, so it is still there when the page is made again. Each file has its
// own, so that marks of the least sure solutions do not slip into a random sample on another page.
const storageKey = (entry) => `pprmctl mark ${location.pathname} ${entry.digest}`;
// The marks that the browser would not store.
const unstoredMarks = new Map();

function markOf(entry) {
  if (unstoredMarks.has(entry.digest)) return unstoredMarks.get(entry.digest);
  try {
    const stored = localStorage.getItem(storageKey(entry));
    return stored === null ? null : Number(stored);
  } catch {
    return null;
  }
}

// `step` counts from 0; -1 says that there is no wrong step, and null takes the mark back.
function storeMark(entry, step) {
  try {
    if (step === null) localStorage.removeItem(storageKey(entry));
    else localStorage.setItem(storageKey(entry), step);
    unstoredMarks.delete(entry.digest);
  } catch {
    unstoredMarks.set(entry.digest, step);
  }
}

const idInFile = (entry) => JSON.stringify([entry.problem.source, entry.id]);
const holdersOfIds = Map.groupBy(entries, idInFile);
// A correction names its solution by its id, so `label` would refuse one for an id that several have.
const hasOwnId = (entry) => holdersOfIds.get(idInFile(entry)).length === 1;
const canBeMarked = (entry) => entry.steps?.length > 0 && hasOwnId(entry);
const markedEntries = () => entries.filter((entry) => canBeMarked(entry) && markOf(entry) !== null);

// With the text, `label` can tell if it is given another solution that has the same id.
function download(marked) {
  const rows = marked.map((entry) => ({ id: entry.id, label: markOf(entry), problem: entry.problem.text, steps: entry.steps }));
  const file = new Blob(rows.map((row) => `${JSON.stringify(row)}\n`), { type: "application/jsonl" });
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: "corrections.jsonl" }).click();
}

function markButton(entry, step, label, purpose) {
  const made = titled(purpose, button("marker", label, () => setMark(entry, markOf(entry) === step ? null : step)));
  made.setAttribute("aria-label", purpose);
  Object.assign(made.dataset, { solution: entry.key, step });
  made.setAttribute("aria-pressed", markOf(entry) === step);
  return made;
}

function showMarks() {
  for (const each of document.querySelectorAll(".marker")) {
    each.setAttribute("aria-pressed", markOf(entryByKey.get(each.dataset.solution)) === Number(each.dataset.step));
  }
  const marked = markedEntries();
  const files = [...Map.groupBy(marked, (entry) => entry.problem.source)];
  const downloads = files.map(([source, own]) => button("download", `Download corrections${sources.length > 1 ? ` for ${source}` : ""}`, () => download(own)));
  const kept = unstoredMarks.size > 0 ? " This browser does not keep them, so download them before you leave." : "";
  byId("corrections").hidden = marked.length === 0;
  byId("corrections").replaceChildren(element("span", "", `You have marked ${counted(marked.length, "solution")}.${kept}`), ...downloads, button("", "Clear marks", clearMarks));
}

function setMark(entry, step) {
  if (!canBeMarked(entry)) return;
  storeMark(entry, step);
  showMarks();
}

function clearMarks() {
  const marked = markedEntries();
  if (!confirm(`Remove your marks from ${counted(marked.length, "solution")}? Files that you have downloaded keep them.`)) return;
  for (const entry of marked) storeMark(entry, null);
  showMarks();
}

// The same page may be open in another tab.
addEventListener("storage", showMarks);
