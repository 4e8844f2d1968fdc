// The address holds every filter, after the #. So each view has a link, and Back and Forward just work.
const RUNS_AT_ONCE = 100;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const list = await unpack(data.list);
const runs = list.runs.map(([id, time, task, names, number]) => ({
  id,
  time,
  task: list.shared[task] ?? "",
  names: { ...Object.fromEntries(list.shared[names]), run: [id] },
  number,
}));
const when = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short", timeZone: "UTC" });
let chosen = [];

function unpack(pack) {
  if (typeof pack !== "string") return pack;
  const bytes = Uint8Array.from(atob(pack), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// Text only ever goes in as text.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function filtersInAddress() {
  return new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
}

function matches(run, [name, value]) {
  if (name !== "search") return run.names[name]?.includes(value);
  run.text ??= [run.id, run.names.skill, run.names.route, run.task].join(" ").toLowerCase();
  return value.toLowerCase().split(/\s+/).every((word) => run.text.includes(word));
}

function drawLine(shared, [number, time]) {
  const [depth, text, tone] = shared[number];
  const line = element("li", { className: tone }, time ? element("span", { className: "dim" }, `${time} `) : "", text);
  line.style.marginLeft = `${depth}em`;
  return line;
}

async function drawSections(packs, run) {
  const { shared, runs: sections } = await unpack(packs[Math.floor(run.number / data.runsAPack)]);
  return sections[run.number % data.runsAPack].map((number) => {
    const [title, lines] = shared[number];
    const drawn = element("ul", {});
    for (const line of lines) drawn.append(drawLine(shared, line));
    return element("div", {}, element("h3", {}, title), drawn);
  });
}

async function drawInside(run) {
  const sections = [...(await drawSections(data.outcomes, run)), ...(await drawSections(data.trees, run))];
  return element(
    "div",
    { className: "run" },
    element("p", { className: "task" }, run.task),
    element("a", { href: `#${new URLSearchParams({ run: run.id })}` }, "Link to this run"),
    element("div", { className: "sections" }, ...sections),
  );
}

function drawRun(run) {
  const [outcome] = run.names.outcome;
  const isForgiven = run.names.forgiven.length && !run.names.blocking.length;
  const heading = element(
    "summary",
    {},
    element(
      "span",
      {},
      element("b", { className: `badge ${outcome}` }, outcome.replace("_", " ")),
      isForgiven ? element("small", { className: "dim" }, "forgiven") : "",
    ),
    element("span", {}, run.id, element("small", { className: "dim" }, run.time ? `${when.format(new Date(run.time))} UTC` : "")),
    element("span", {}, run.names.skill[0], element("small", { className: "dim" }, run.names.route[0])),
    element("span", { className: "brief" }, run.task),
  );
  const details = element("details", {}, heading);
  const fill = async () => details.append(await drawInside(run));
  details.open = chosen.length === 1;
  if (details.open) fill();
  else details.addEventListener("toggle", fill, { once: true });
  return details;
}

function drawMore() {
  const drawn = byId("list");
  drawn.append(...chosen.slice(drawn.childElementCount, drawn.childElementCount + RUNS_AT_ONCE).map(drawRun));
  byId("more").hidden = drawn.childElementCount >= chosen.length;
}

function drawFilter(filters, [name, value]) {
  const others = new URLSearchParams(filters);
  others.delete(name);
  return element("a", { className: "filter", href: `#${others}`, title: "Remove this filter" }, `${name}: ${value} ×`);
}

function draw() {
  const filters = filtersInAddress();
  const inForce = [...filters];
  chosen = runs.filter((run) => inForce.every((filter) => matches(run, filter)));
  byId("search").value = filters.get("search") ?? "";
  byId("outcome").value = filters.get("outcome") ?? "";
  byId("shown").value = `${chosen.length.toLocaleString("en")} of ${runs.length.toLocaleString("en")}`;
  byId("in-force").replaceChildren(...inForce.map((filter) => drawFilter(filters, filter)));
  byId("list").replaceChildren();
  drawMore();
}

function setFilter(name, value) {
  const filters = filtersInAddress();
  const isTyping = name === "search" && filters.has(name); // one step of history for a whole search
  if (value) filters.set(name, value);
  else filters.delete(name);
  history[isTyping ? "replaceState" : "pushState"](null, "", `#${filters}`);
  draw();
}

function follow(event) {
  draw();
  if (location.hash.includes("=") || (event && !location.hash)) byId("runs").scrollIntoView();
}

byId("search").addEventListener("input", (event) => setFilter("search", event.target.value));
byId("outcome").addEventListener("change", (event) => setFilter("outcome", event.target.value));
byId("more").addEventListener("click", drawMore);
addEventListener("hashchange", follow);
addEventListener("pageshow", (event) => event.persisted && draw());
// A link to the view that is already shown changes no address.
addEventListener("click", (event) => event.target.closest("a")?.href === location.href && follow());
follow();
