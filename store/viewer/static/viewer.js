// Keyboard shortcuts and other comforts. Every page works without this.

function step(by) {
  const stops = [...document.querySelectorAll("[data-stop]")];
  const here = stops.indexOf(document.activeElement.closest("[data-stop]"));
  const onScreen = stops.find((stop) => stop.getBoundingClientRect().top >= 0);
  const next = here < 0 ? onScreen : stops[here + by];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

const shortcuts = {
  "/": () => [...document.querySelectorAll("[type=search]")].at(-1).select(),
  j: () => step(1),
  k: () => step(-1),
  "[": () => document.querySelector("a[rel=prev]")?.click(),
  "]": () => document.querySelector("a[rel=next]")?.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key in shortcuts && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    shortcuts[event.key]();
  }
});

// Open at the word that was searched for, or at the latest message. Going back keeps its place.
window.addEventListener("load", () => {
  if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") return;
  document.querySelector(".message mark")?.scrollIntoView({ block: "center" });
  document.querySelector("[data-start]")?.scrollIntoView();
});

// One at a time, so that the bot's database is not asked for many long counts at once.
window.addEventListener("load", async () => {
  for (const totals of document.querySelectorAll("[data-from]")) {
    const answer = await fetch(totals.dataset.from);
    if (answer.ok) totals.innerHTML = await answer.text();
  }
});
