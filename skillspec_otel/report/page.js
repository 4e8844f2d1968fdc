const [search, verdict, shown] = ["search", "verdict", "shown"].map((id) => document.getElementById(id));
const runs = [...document.querySelectorAll("details")].map((element) => ({
  element,
  text: element.firstElementChild.textContent.toLowerCase(),
}));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { element, text } of runs) {
    element.hidden = !(element.dataset.verdict.includes(verdict.value) && words.every((word) => text.includes(word)));
  }
  shown.value = `${runs.filter((run) => !run.element.hidden).length} of ${runs.length}`;
}

search.addEventListener("input", filter);
verdict.addEventListener("change", filter);
filter();
