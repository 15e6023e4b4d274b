// Connects the links, keys and controls to the view, and shows the page for the first time.

const TYPING_PAUSE = 200;
const SECTIONS = ["profile", "rig", "findings", "readings", "episodes"];

function showTrouble(message) {
  fill(byId("trouble"), message).hidden = !message;
}

async function show() {
  showFilters();
  startSearch(showList);
  showList();
  const isMissing = view.episode && !episodeNamed.has(view.episode);
  showTrouble(isMissing && `This page has no episode named ${view.episode}.`);
  await showViewer();
}

async function showAndLand() {
  const wanted = view;
  await show();
  if (wanted !== view) return;
  if (SECTIONS.includes(view.at)) byId(view.at)?.scrollIntoView();
  else if (drawn) landOnStep();
  else if (view.episode) byId("trouble").scrollIntoView({ block: "center" });
  else if (FILTERS.some((key) => view[key])) byId("episodes").scrollIntoView();
}

function moveEpisode(offset) {
  const next = neighbour(offset);
  if (!next) return;
  // Back leads out of a run of episodes, and not through each of them.
  (drawn && !view.at ? amendView : pushView)({ ...opening(next), page: "" });
  showAndLand();
}

async function moveStop(direction) {
  await showViewer(); // The key may come before the episode is drawn.
  const step = drawn?.key === viewerKey() ? stopFrom(chosenStops(drawn.choices), direction) : undefined;
  if (step === undefined) return;
  amendView({ step });
  showAndLand();
}

function changeInPlace(change) {
  amendView(change);
  return show();
}

function focusSearch() {
  byId("episodes").scrollIntoView();
  byId("search").focus();
  byId("search").select();
}

const KEYS = new Map([
  ["/", focusSearch],
  ["j", () => moveEpisode(1)],
  ["k", () => moveEpisode(-1)],
  ["n", () => moveStop(1)],
  ["p", () => moveStop(-1)],
]);
const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;

addEventListener("keydown", (event) => {
  const isTyping = event.target === byId("search");
  if (isTyping && event.key === "Escape") {
    event.preventDefault(); // Chromium would also empty the box.
    applyTyping();
    event.target.blur();
  }
  if (isTyping || hasModifier(event) || !KEYS.has(event.key)) return;
  event.preventDefault();
  KEYS.get(event.key)();
});

// A link that is copied, or opened in a new tab, must carry the whole view.
for (const type of ["pointerover", "pointerdown", "focusin"]) {
  addEventListener(type, ({ target }) => {
    const anchor = target.closest?.("a[data-go]");
    if (anchor) anchor.href = addressOf(changed(changeOf(anchor)));
  });
}
addEventListener("click", (event) => {
  const anchor = event.target.closest?.("a[data-go]");
  if (!anchor || hasModifier(event) || event.shiftKey) return;
  event.preventDefault();
  applyTyping();
  pushView(changeOf(anchor));
  showAndLand();
  if (view.at === "episodes") byId("list").querySelector("a")?.focus({ preventScroll: true });
});
addEventListener("popstate", () => {
  readAddress();
  showAndLand();
});
addEventListener("unhandledrejection", ({ reason }) =>
  showTrouble(`Part of this page could not be read. The file may have been cut short. (${reason})`));

let typingTimer = null;
function applyTyping() {
  clearTimeout(typingTimer);
  if (byId("search").value !== view.search) changeInPlace({ search: byId("search").value, at: "episodes" });
}

byId("filters").oninput = ({ target }) => {
  clearTimeout(typingTimer);
  if (target.id === "search") typingTimer = setTimeout(applyTyping, TYPING_PAUSE);
  else changeInPlace({ [target.id]: target.value, search: byId("search").value, at: "episodes" });
};
byId("filters").onsubmit = (event) => {
  event.preventDefault();
  applyTyping();
};
byId("previous").onclick = () => changeInPlace({ page: pageNumber() - 1, at: "episodes" });
byId("next").onclick = () => changeInPlace({ page: pageNumber() + 1, at: "episodes" });
byId("previous-episode").onclick = () => moveEpisode(-1);
byId("next-episode").onclick = () => moveEpisode(1);
byId("previous-stop").onclick = () => moveStop(-1);
byId("next-stop").onclick = () => moveStop(1);
byId("stop").onchange = ({ target }) => {
  amendView({ stop: target.value, step: drawn.choices.find((each) => each.value === target.value).steps[0] });
  showAndLand();
};
byId("beside").onchange = ({ target }) => changeInPlace({ beside: target.value, at: "" });
byId("show-context").onclick = () => setContextOpen(byId("show-context").ariaExpanded !== "true");
byId("goal").onclick = () => getSelection().isCollapsed && byId("goal").classList.toggle("whole");
byId("goal").onkeydown = ({ key }) => key === "Enter" && byId("goal").classList.toggle("whole");
byId("theme").onclick = () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
};
// The context sticks under the bar, whose height depends on the goal.
new ResizeObserver(() => byId("context").style.setProperty("--bar", `${byId("bar").offsetHeight}px`))
  .observe(byId("bar"));

fillFilters();
showAndLand();
