// The keys that move between solutions and steps, and mark them.

function enter(article) {
  const steps = stepsOfCard.get(article);
  article.scrollIntoView();
  if (steps?.count > 0) steps.goTo(steps.first);
  else article.focus();
}

// Past the end of a page it turns the page.
function move(article, offset) {
  const cards = () => [...byId("list").children];
  const inView = () => cards().find((each) => each.getBoundingClientRect().bottom > 0);
  const next = article ? cards()[cards().indexOf(article) + offset] : inView();
  const turn = article && byId(offset > 0 ? "next" : "previous");
  if (next) return enter(next);
  if (!turn) return;
  history.pushState({}, "", turn.href);
  showView();
  enter(cards().at(offset > 0 ? 0 : -1));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const article = event.target.closest("#list article");
  const steps = article && stepsOfCard.get(article);
  const step = Number(event.target.closest("li[data-step]")?.dataset.step ?? NaN);
  const isOnAStep = steps && !Number.isNaN(step);
  const action = {
    j: () => move(article, 1),
    k: () => move(article, -1),
    ArrowDown: isOnAStep && step + 1 < steps.count && (() => steps.goTo(step + 1)),
    ArrowUp: isOnAStep && step > 0 && (() => steps.goTo(step - 1)),
    x: isOnAStep && (() => setMark(steps.entry, step)),
    n: steps && (() => setMark(steps.entry, -1)),
    u: steps && (() => setMark(steps.entry, null)),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
