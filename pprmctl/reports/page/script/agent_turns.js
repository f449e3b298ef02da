// The text of a problem and of its steps. An agent's have calls of tools, and what came back from them.

const [UNFOLDED_CHARACTERS, UNFOLDED_LINES, GLIMPSE] = [500, 8, 90];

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
  if (typeof name !== "string" || !given || typeof given !== "object") return plainText(written, "call");
  const rows = Object.entries(given).flatMap(([key, value]) => [
    element("dt", "", marked(key)),
    element("dd", "text", marked(typeof value === "string" ? value : JSON.stringify(value))),
  ]);
  const called = [element("span", "kind", "calls "), element("b", "", marked(name))];
  return element("div", "call", ...called, rows.length > 0 && element("dl", "", ...rows));
}

function stepText(step, problem) {
  if (!problem.is_run) return problem.is_code ? plainText(step, "code") : prose(step);
  const parts = step.split(/^<tool_call>([^\n]*)<\/tool_call>$/m);
  return element("div", "turn", ...parts.map((part, index) => (index % 2 ? call(part) : Boolean(part.trim()) && plainText(part.trim()))));
}

// A long text of a run shows only `glimpse` until it is opened.
function longText(written, glimpse, content) {
  if (written.length <= UNFOLDED_CHARACTERS && written.split("\n").length <= UNFOLDED_LINES) return content();
  return folded(`${glimpse} (${counted(written.length, "character")})`, [written], () => [content()]);
}

function observation(written) {
  if (!isGiven(written)) return null;
  const data = asData(written);
  const shown = data && written.length > GLIMPSE ? JSON.stringify(data, null, 2) : written || "(nothing)";
  const content = () => plainText(shown, data ? "code" : "");
  return element("div", "observation", element("span", "kind", "came back"), longText(written, `${written.slice(0, GLIMPSE)}…`, content));
}

// The user's request ends a run's problem, after a system prompt and tools that are the same for every run.
function problemText({ text, is_run, is_code }) {
  if (!is_run) return is_code ? plainText(text, "problem code") : prose(text, "problem");
  const start = text.lastIndexOf("\n\nUser:\n");
  const parts = start < 0 ? { "The task": text } : { "The instructions and tools": text.slice(0, start), "The request": text.slice(start + 2) };
  return element("div", "", ...Object.entries(parts).map(([title, part]) => longText(part, title, () => plainText(part, "problem"))));
}
