// Draws status.json once a second. Text from clients enters the page only as
// text nodes, through el().

/**
 * The parts of status.json, whose fields the Go types of these names declare.
 * @typedef {Record<string, any>} Status status
 * @typedef {Record<string, any>} Listener listenerStatus
 * @typedef {Record<string, any>} Client clientStatus
 * @typedef {Record<string, any>} Problem problem
 */

const REFRESH_MS = 1000;
const TIMEOUT_MS = 5000;
const LATELY_MS = 60_000;
const NAMES_SHOWN = 8;
const TOPICS_SHOWN = 4;
const PLOT = { width: 300, height: 56, minPoints: 60, finestSeconds: 0.0001 };

/** The server's clock at the last answer, so that ages do not depend on the browser's. */
let now = 0;

// Elements

/** @typedef {Node | string | false | undefined | Child[]} Child */

/** @param {Element} node @param {Record<string, string | number>} attributes @param {Child[]} children */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** @param {string} selector a tag and its classes, as in "p.dim" @param {...Child} children */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") }, children);
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...Child} children */
function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes parent's children equal to wanted. What is unchanged stays, and with it
 * the reader's selection and scroll position.
 * @param {Node} parent @param {Node[]} wanted
 */
function patch(parent, wanted) {
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.cloneNode().isEqualNode(next.cloneNode())) patch(old, [...next.childNodes]);
    else old.replaceWith(next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// Figures

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
const count = (n) => compact.format(n);

/** @param {number} n @param {string} noun */
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; n >= 1000 && unit < units.length - 1; unit++) n /= 1024;
  return `${count(n)} ${units[unit]}`;
}

/** @param {number | undefined} seconds */
function latency(seconds) {
  if (!seconds) return "–";
  return seconds < 1 ? `${Number((seconds * 1000).toPrecision(2))} ms` : `${count(seconds)} s`;
}

/** @param {string} time */
function age(time) {
  const seconds = Math.max(0, Math.floor((now - Date.parse(time)) / 1000));
  if (seconds < 120) return `${seconds}\u00a0s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}\u00a0min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)}\u00a0h`;
  return `${Math.floor(seconds / 86_400)}\u00a0days`;
}

/** @param {string[]} names @param {number} shown @param {boolean} [more] there are names beyond these */
function chips(names, shown, more) {
  const rest = names.slice(shown);
  return el("span.chips",
    names.slice(0, shown).map((name) => el("bdi.chip", name)),
    rest.length > 0 && fill(el("span.dim"), { title: rest.join("\n") }, [`${more ? "over " : "+"}${rest.length} more`]));
}

/** @param {Client} c */
const erredLately = (c) => now - Date.parse(c.last_error_at) < LATELY_MS;

// The verdict

/** @param {"good" | "warn" | "bad"} tone @param {string} headline @param {...Child} body */
function banner(tone, headline, ...body) {
  document.title = tone === "good" ? "Culvert" : `${headline} · Culvert`;
  const mark = fill(el("span.mark"), { "aria-hidden": "true" }, [tone === "good" ? "✓" : "!"]);
  return el(`section.verdict.${tone}`, mark, el("div", fill(el("h2"), { role: "status" }, [headline]), body));
}

/** @param {Status} status */
function verdict({ listeners, draining }) {
  const sum = (figure) => listeners.reduce((total, l) => total + figure(l), 0);
  const problems = listeners.flatMap((l) => l.problems.map((p) => ({ ...p, listener: l })));
  const rows = el("ul.problems", problems.map((p) => problem(p, listeners.length > 1)));
  const open = plural(sum((l) => l.connections), "client connection");
  if (draining) return banner("warn", "Shutting down", el("p", `${open} left to close.`), rows);
  if (listeners.length === 0) return banner("warn", "No listener has started");
  if (problems.some((p) => p.outage)) return banner("bad", "Clients cannot be served", rows);
  if (problems.length > 0) {
    const affected = new Set(problems.flatMap((p) => p.whom)).size;
    const atLeast = problems.some((p) => p.more) ? "at least " : "";
    const whom = affected ? `${atLeast}${plural(affected, "client")} affected` : "no errors for clients";
    return banner("warn", `${plural(problems.length, "problem")}, ${whom}`, rows);
  }
  const brokers = plural(sum((l) => l.brokers.length), "broker");
  const refused = [...new Set(listeners.flatMap((l) => l.clients.filter(erredLately).map((c) => c.id || c.source)))];
  return banner("good", refused.length ? "The cluster is reachable" : "All is well",
    el("p", `${brokers} answering, ${open}, and no fault has reached a client in the last minute.`),
    refused.length > 0 && el("p.whom.warn", el("span.toned", "Brokers gave errors to"), chips(refused, NAMES_SHOWN)));
}

/** @param {Problem & {listener: Listener}} problem @param {boolean} nameListener */
function problem({ what, why, since, last, whom, more, outage, listener }, nameListener) {
  let affected = el("span.dim", "No client has had an error from it");
  if (whom.length > 0) affected = [el("span.dim", "Affects"), chips(whom, NAMES_SHOWN, more)];
  if (outage) affected = el("span", `Affects everyone: ${plural(listener.connections, "connection")} open`);
  return el("li",
    el("div",
      el("strong", nameListener && `${listener.name}: `, what),
      el("div.dim", [since && `For ${age(since)}`, last && `Latest ${age(last)} ago`, why].filter(Boolean).join(" · "))),
    el("div.whom", affected));
}

// Plots

/**
 * @param {string} title
 * @param {object[]} history
 * @param {(value: number) => string} format
 * @param {{key: string, tone: string, label: string, now: string}[]} series
 * @param {"area" | "line" | "bars"} style a line is for durations: its scale is logarithmic, and it has gaps
 */
function plot(title, history, format, series, style) {
  const { width, height } = PLOT;
  const points = Math.max(history.length, PLOT.minPoints);
  const peak = Math.max(0, ...series.flatMap(({ key }) => history.map((p) => p[key] ?? 0)));
  const x = (i) => (width * (1 - (history.length - 1 - i) / (points - 1))).toFixed(1);
  const scale = style === "line" ? (value) => Math.log1p(value / PLOT.finestSeconds) : (value) => value;
  const y = (value) => (height - 1 - (peak && ((height - 4) * scale(value)) / scale(peak))).toFixed(1);
  const paths = series.map(({ key, tone }) => {
    const d = history.map((p, i) => {
      if (style === "area") return `${i ? "L" : "M"}${x(i)} ${y(p[key])}`;
      if (!p[key]) return "";
      if (style === "bars") return `M${x(i)} ${height}V${y(p[key])}`;
      return `${history[i - 1]?.[key] ? "L" : "M"}${x(i)} ${y(p[key])}h0`;
    }).join("");
    return svg("g", { class: tone },
      style === "area" && d && svg("path", { class: "fill", d: `${d}V${height}H${x(0)}Z` }),
      svg("path", { class: style, d }));
  });
  return el("figure.card.plot",
    el("figcaption", title),
    el("div.figures", series.map((s) => el(`div.${s.tone}`, el("b", s.now), el("span.key", s.label)))),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": title }, paths),
    el("div.axis",
      el("span", points < 120 ? `last ${points} s` : `last ${Math.round(points / 60)} min`),
      peak > 0 && el("span", `${style === "line" ? "log scale, " : ""}peak ${format(peak)}`)));
}

/** @param {Listener} listener */
function plots({ history, current, absorbed, surfaced }) {
  const rate = (n) => `${bytes(n)}/s`;
  const perSecond = (n) => `${count(n)}/s`;
  const line = (key, tone, label, format) => ({ key, tone, label, now: format(current[key]) });
  return el("div.plots",
    plot("Requests", history, perSecond, [line("requests_per_second", "first", "per second", count)], "area"),
    plot("Throughput", history, rate,
      [line("bytes_in_per_second", "first", "from clients", rate), line("bytes_out_per_second", "second", "to clients", rate)], "area"),
    plot("Latency, without long polls", history, latency,
      [line("p50_seconds", "first", "median", latency), line("p99_seconds", "second", "99th percentile", latency)], "line"),
    plot("Faults since start", history, perSecond, [
      { key: "absorbed", tone: "first", label: "absorbed", now: count(absorbed) },
      { key: "surfaced", tone: "bad", label: "reached a client", now: count(surfaced) },
    ], "bars"));
}

// Lists

/** @param {string} title @param {string} note @param {...Child} body */
function card(title, note, ...body) {
  return el(`section.card.${title.split(" ").at(-1).toLowerCase()}`, el("h3", title, el("span.dim", note)), body);
}

/** @param {Listener} listener */
function brokers({ brokers: all }) {
  const up = all.filter((b) => b.up);
  const rows = [...all.filter((b) => !b.up), ...up].map((b) => el(`li.${b.up ? "good" : "bad"}`,
    el("span.dot"),
    el("div",
      el("strong", b.id === b.address ? b.address : `Broker ${b.id}`),
      el("div.dim", [b.id !== b.address && b.address, b.rack, b.leads && `leads ${b.leads}`].filter(Boolean).join(" · ")),
      !b.up && el("div.toned", b.problem)),
    el("div.side",
      el("span.toned", b.up ? "Up" : "Down", b.since && ` for ${age(b.since)}`),
      b.up && b.requests_per_second > 0 &&
        el("div.dim", `${count(b.requests_per_second)}/s`, b.p99_seconds && ` · p99 ${latency(b.p99_seconds)}`))));
  return card("Brokers", `${up.length} of ${all.length} up`,
    rows.length ? el("ul.rows", rows) : el("p.empty", "No broker is known yet."));
}

const OUTCOMES = {
  absorbed: ["first", "absorbed"],
  surfaced: ["bad", "reached client"],
  down: ["warn", "broker down"],
  up: ["good", "recovered"],
};

/** @param {Listener} listener */
function faults({ events }) {
  const rows = events.map((e) => {
    const [tone, label] = OUTCOMES[e.outcome];
    return el(`li.${tone}`,
      el("span.badge", label),
      el("div",
        e.text, e.count > 1 && el("span.dim", ` ×${e.count.toLocaleString("en")}`),
        el("div.dim", e.client && el("bdi.chip", e.client.id || e.client.source), " ", el("bdi", e.detail))),
      fill(el("time.side.dim"), { datetime: e.last, title: new Date(e.last).toLocaleString() }, [`${age(e.last)} ago`]));
  });
  return card("Recent faults", "", rows.length ? el("ul.rows", rows) : el("p.empty", "None so far."));
}

/** @param {Client} c */
function health(c) {
  const absorbed = c.absorbed > 0 && el("div.dim", `${plural(c.absorbed, "fault")} absorbed`);
  const lastError = c.last_error && el("div.dim", `${c.last_error}, ${age(c.last_error_at)}\u00a0ago`);
  if (c.affected) return el("div.bad", el("span.toned", "Affected"), lastError);
  if (erredLately(c)) return el("div.warn", el("span.toned", "Error from a broker"), lastError);
  return el("div.good", el("span.toned", "Fine"), absorbed);
}

/** @type {[string, (client: Client) => Child][]} */
const COLUMNS = [
  ["Client", (c) => [el("bdi.name", c.id || "(no id)"), el("div.dim", `${c.source} · ${c.connections > 1 ? `${c.connections} connections · ` : ""}${age(c.connected)}`)]],
  ["Software", (c) => c.software && el("bdi", c.software)],
  ["Principal", (c) => c.principal && el("bdi", c.principal)],
  ["Topics", (c) => c.topics.length > 0 && chips(c.topics, TOPICS_SHOWN, c.more_topics)],
  ["Sees", (c) => c.view && [c.view, el("div.dim", c.view_reason)]],
  ["Keep-alive", (c) => c.keep_alive_seconds && `${c.keep_alive_seconds} s`],
  ["Traffic", (c) => [`${bytes(c.bytes_in)} in, ${bytes(c.bytes_out)} out`, c.requests && el("div.dim", plural(c.requests, "request"))]],
  ["Health", health],
];

/** @param {Listener} listener */
function clients({ clients: shown, matching_clients: matching, connections }) {
  if (matching === 0) return card("Clients", "", el("p.empty", search.value ? "No client matches." : "No client is connected."));
  let note = search.value ? `${matching} found` : `${matching} on ${plural(connections, "connection")}`;
  if (shown.length < matching) note += `; the first ${shown.length} are shown`;
  const cell = (c, [label, content]) => fill(el("td"), { "data-label": label }, [content(c)]);
  return card("Clients", note, el("table",
    el("thead", el("tr", COLUMNS.map(([label]) => el("th", label)))),
    el("tbody", shown.map((c) => el(c.affected ? "tr.affected" : "tr", COLUMNS.map((column) => cell(c, column)))))));
}

/** @param {Listener} l */
function listener(l) {
  const facts = [
    l.name !== l.address && l.address,
    l.advertised && l.advertised !== l.address && `advertised as ${l.advertised}`,
    l.cluster_id && `cluster ${l.cluster_id}`,
  ];
  return el("section.listener",
    el("h2", el("span.protocol", l.protocol), l.name, el("span.dim", facts.filter(Boolean).join(" · "))),
    plots(l),
    el("div.pair", brokers(l), faults(l)),
    clients(l));
}

// Refreshing

const search = document.getElementById("search");
const show = (id, ...nodes) => patch(document.getElementById(id), nodes);

/** @param {Status} status */
function render(status) {
  now = Date.parse(status.now);
  show("process", new Text(`${status.version} · up ${age(status.started)}`));
  show("verdict", verdict(status));
  show("listeners", ...status.listeners.map(listener));
}

async function refresh() {
  const query = new URLSearchParams({ client: search.value });
  const status = await fetch(`status.json?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.json())
    .catch(() => null);
  document.body.classList.toggle("stale", !status);
  if (status) return render(status);
  const last = now ? ` What is shown below dates from ${new Date(now).toLocaleTimeString()}.` : "";
  show("verdict", banner("bad", "Culvert does not answer", el("p", `This page keeps trying.${last}`)));
}

async function poll() {
  try {
    if (!document.hidden || !now) await refresh();
  } finally {
    setTimeout(poll, REFRESH_MS);
  }
}

search.addEventListener("input", refresh);
poll();
