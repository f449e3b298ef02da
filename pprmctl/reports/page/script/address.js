// What the list shows is all in the address, as in #solutions&show=misses&page=2, so a link, a reload and Back keep it.

const VIEW_NAMES = ["search", "show", "signal", "against", "order", "file", "page", "solution", "step", "tree"];

// Returns the settings that the address gives. Any that it lacks are at their defaults.
function addressedView() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(VIEW_NAMES.filter((name) => given.has(name)).map((name) => [name, given.get(name)]));
}

// Returns the address of the present view with some changes, in which null stands for a default.
function addressWith(changes) {
  const view = { ...addressedView(), ...changes };
  const given = VIEW_NAMES.filter((name) => isGiven(view[name])).map((name) => `${name}=${encodeURIComponent(view[name])}`);
  return ["#solutions", ...given].join("&");
}

const IN_THE_LIST = { solution: null, step: null, tree: null };

function link(className, label, changes) {
  return Object.assign(element("a", className, label), { href: addressWith({ ...IN_THE_LIST, ...changes }) });
}
