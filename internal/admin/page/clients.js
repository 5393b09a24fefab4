// The table of a listener's clients.

import { card, chip, el, fill, folded } from "./dom.js";
import { age, bytes, dotted, plural } from "./format.js";

/**
 * @typedef {Record<string, any>} Listener a listenerStatus
 * @typedef {Record<string, any>} Client a client
 */

const ITEMS_SHOWN = 4;
const HARMED_SHOWN = 12;

const HEALTHS = {
  affected: ["bad", "Affected"],
  errors: ["bad", "Gets errors"],
  slowed: ["warn", "Slowed"],
  left: ["idle", "Left"],
  unproven: ["warn", "Had errors"],
  recovered: ["good", "Recovered"],
  fine: ["good", "Fine"],
};

/** @param {Client} c @param {string} topic */
const harmed = (c, topic) => Boolean(c.affected_topics?.includes(topic));

/** Harmed items come first, and a few more of them stay in sight. @param {number} harmedItems */
const shown = (harmedItems) => Math.max(ITEMS_SHOWN, Math.min(harmedItems + 1, HARMED_SHOWN));

/** @param {Client} c */
function who(c) {
  const presence = c.connections === 0 ? `closed ${age(c.left)} ago` : dotted(c.connections > 1 && `${c.connections} connections`, age(c.connected));
  return [el("bdi.name", c.id || "(no name)"), el("div.dim", dotted(c.source, presence))];
}

/** @param {Client} c */
function topics(c) {
  const items = c.topics.map((topic) => chip(topic, harmed(c, topic)));
  return items.length > 0 && el("span.chips", folded(`topics ${c.id} ${c.source}`, items, shown(c.affected_topics?.length ?? 0), c.more_topics));
}

/** @param {Client} c */
function roles(c) {
  if (!c.roles) return topics(c);
  const items = c.roles.map((r) => el("div",
    el("bdi", r.name), el("span.dim", r.subscription ? " reads " : " writes "), chip(r.topic, harmed(c, r.topic)),
    r.subscription && [el("span.dim", " as "), chip(r.subscription)]));
  return el("div.roles", folded(`roles ${c.id} ${c.source}`, items, shown(c.roles.filter((r) => harmed(c, r.topic)).length), c.more_roles));
}

/** @param {Client} c */
function health(c) {
  const [tone, word] = HEALTHS[c.health];
  const note = dotted(c.reason, c.reason_at && `${age(c.reason_at)}\u00a0ago`) || (c.absorbed > 0 && `${plural(c.absorbed, "fault")} absorbed`);
  return el(`div.${tone}`, el("span.toned", word), note && el("div.dim", el("bdi", note)));
}

/** @type {[string, (client: Client) => import("./dom.js").Child, string?][]} a title, a cell, and the one protocol that has it */
const COLUMNS = [
  ["Client", who],
  ["Health", health],
  ["Topics", topics, "kafka"],
  ["Producers and consumers", roles, "pulsar"],
  ["Broker", (c) => c.brokers?.map((broker) => el("div", broker)), "pulsar"],
  ["Software", (c) => c.software && el("bdi", c.software)],
  ["Principal", (c) => c.principal && el("bdi", c.principal)],
  ["View", (c) => c.view && [c.view, el("div.dim", c.view_reason)], "kafka"],
  ["Keep-alive", (c) => c.keep_alive_seconds && `${c.keep_alive_seconds} s`, "pulsar"],
  ["Memory", (c) => [c.memory_bytes > 0 && bytes(c.memory_bytes), c.waits_for_memory && el("div.warn", el("span.toned", "waits"))]],
  ["Traffic", (c) => [el("div", `${bytes(c.bytes_in)} in`), el("div", `${bytes(c.bytes_out)} out`), c.requests && el("div.dim", plural(c.requests, "request"))]],
];

/** @param {Listener} listener @param {boolean} searched */
export function clients({ name, protocol, clients: listed, matching_clients: matching, connections }, searched) {
  let note = searched ? `${matching} found at ${name}` : `${matching} on ${plural(connections, "connection")}`;
  if (matching === 0) return card("Clients", searched && note, el("p.empty", searched ? "No client matches." : "No client is connected."));
  if (listed.length < matching) note += `; the first ${listed.length} are shown`;
  const columns = COLUMNS.filter(([, , only]) => !only || only === protocol);
  const cell = (c, [label, content]) => fill(el("td"), { "data-label": label }, [content(c)]);
  return card("Clients", note,
    el("table",
      el("thead", el("tr", columns.map(([label]) => el("th", label)))),
      el("tbody", listed.map((c) => el(c.affected ? "tr.affected" : "tr", columns.map((column) => cell(c, column)))))),
    protocol === "pulsar" && !listed.some((c) => c.principal) &&
      el("p.hint.dim", "To see the principals of clients that log in by token, start Culvert with ", el("code", "--role-claim sub"), "."));
}
