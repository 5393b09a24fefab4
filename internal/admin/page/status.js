// Draws status.json once a second. The Go types in this package declare its fields.

import { clients } from "./clients.js";
import { brokers, faults, memory } from "./cluster.js";
import { el, opened, patch } from "./dom.js";
import { age, clock, dotted, timeOfDay } from "./format.js";
import { moveCursor, plots } from "./plots.js";
import { banner, earlier, rehearsals, verdict } from "./verdict.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 5000;

const search = document.getElementById("search");

/** The last good answer, and the search that it answers. @type {{status: Record<string, any>, query: string} | null} */
let shown = null;
/** Why the latest request failed, or "". */
let failure = "";
/** Numbers the requests, so that a late answer cannot replace a newer one. */
let asked = 0;
let answered = 0;

/** @param {string} id @param {...(Node | false)} nodes */
const show = (id, ...nodes) => patch(document.getElementById(id), nodes.filter(Boolean));

/** @param {Record<string, any>} l a listenerStatus @param {boolean} searched */
function listener(l, searched) {
  const facts = dotted(
    l.name !== l.address && l.address,
    l.advertised && l.advertised !== l.address && `advertised as ${l.advertised}`,
    l.cluster_id && `cluster ${l.cluster_id}`);
  return el("section.listener",
    el("h2", el("span.protocol", l.protocol), l.name, el("span.dim", facts)),
    plots(l),
    el("div.pair", el("div.stack", brokers(l), memory(l)), faults(l)),
    !searched && clients(l, false));
}

function render() {
  document.body.classList.toggle("stale", Boolean(failure));
  if (failure) {
    const last = shown ? ` What is shown below dates from ${timeOfDay(clock.now)}.` : "";
    show("verdict", banner("bad", "Culvert does not answer", el("p", `${failure} This page keeps trying.${last}`)));
  }
  if (!shown) return;
  const { status, query } = shown;
  clock.now = Date.parse(status.now);
  show("process", new Text(`${status.version} · up ${age(status.started)}`));
  show("found", ...(query ? status.listeners.map((l) => clients(l, true)) : []));
  if (!failure) show("verdict", ...rehearsals(status), verdict(status), earlier(status));
  show("listeners", ...status.listeners.map((l) => listener(l, Boolean(query))));
}

/** @param {string} query @returns {Promise<{status?: Record<string, any>, error?: string}>} */
async function ask(query) {
  const response = await fetch(`status.json?${new URLSearchParams({ client: query })}`, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .catch(() => null);
  if (!response) return { error: "There is no connection to it." };
  // A gateway or a login page in between may answer in its place, in JSON too.
  const status = response.ok && await response.json().catch(() => null);
  return Array.isArray(status?.listeners) ? { status } : { error: `Something else answered, with HTTP ${response.status}.` };
}

async function refresh() {
  const [turn, query] = [++asked, search.value.trim() && search.value];
  const { status, error = "" } = await ask(query);
  if (turn < answered) return;
  [answered, failure] = [turn, error];
  if (status) shown = { status, query };
  render();
}

async function poll() {
  try {
    if (!document.hidden || !shown) await refresh();
  } finally {
    setTimeout(poll, REFRESH_MS);
  }
}

search.value = new URLSearchParams(location.search).get("client") ?? "";
search.addEventListener("input", () => {
  history.replaceState(null, "", search.value ? `?${new URLSearchParams({ client: search.value })}` : location.pathname);
  refresh();
});
document.addEventListener("click", ({ target }) => {
  const list = target.dataset?.list;
  if (!list) return;
  if (!opened.delete(list)) opened.add(list);
  render();
});
for (const type of ["pointermove", "pointerdown", "keydown", "focusout"]) {
  document.addEventListener(type, (event) => moveCursor(event) && render());
}
poll();
