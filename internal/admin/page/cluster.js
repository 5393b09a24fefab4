// The brokers of a listener, its memory, and its recent faults.

import { card, chip, el, fill, folded } from "./dom.js";
import { age, bytes, count, dotted, latency } from "./format.js";

/** @typedef {Record<string, any>} Listener a listenerStatus */

/** @param {Listener} listener */
export function brokers({ brokers: all }) {
  const up = all.filter((b) => b.up);
  const rows = [...all.filter((b) => !b.up), ...up].map((b) => el(`li.${b.up ? "good" : "bad"}`,
    el("span.dot"),
    el("div",
      el("strong", b.id === b.address ? b.address : `Broker ${b.id}`),
      el("div.dim", dotted(b.id !== b.address && b.address, b.rack, b.leads && `leads ${b.leads}`)),
      !b.up && el("div.toned", b.problem)),
    el("div.side",
      el("span.toned", b.up ? "Up" : "Down", b.since && ` for ${age(b.since)}`),
      b.up && b.requests_per_second > 0 &&
        el("div.dim", `${count(b.requests_per_second)}/s`, b.p99_seconds && ` · p99 ${latency(b.p99_seconds)}`))));
  return card("Brokers", `${up.length} of ${all.length} up`,
    rows.length ? el("ul.rows", rows) : el("p.empty", "No broker is known yet."));
}

const WAITERS_SHOWN = 8;

/** @param {Listener} listener */
export function memory({ name, memory: { held_bytes: held, holders, waiting } }) {
  const list = (title, kind, items) => [el("dt.dim", title), items.length ? el(`dd.chips.${kind}`, items) : el("dd.dim", "Nobody")];
  return card("Memory", `${bytes(held)} in transit`, el("dl",
    list("Held by", "holders", holders.map((h) => el("span", chip(h.name), el("span.dim", ` ${bytes(h.bytes)}`)))),
    list("Waiting", "waiters", waiting.length ? folded(`waiting ${name}`, waiting.map((who) => chip(who, true)), WAITERS_SHOWN) : [])));
}

const OUTCOMES = {
  absorbed: ["first", "absorbed"],
  surfaced: ["bad", "reached client"],
  down: ["warn", "broker down"],
  up: ["good", "recovered"],
};

/** @param {Listener} listener */
export function faults({ events }) {
  const rows = events.map((e) => {
    const [tone, label] = OUTCOMES[e.outcome];
    return el(`li.${tone}`,
      el("span.badge", label),
      el("div",
        e.text, e.count > 1 && el("span.dim", ` ×${e.count.toLocaleString("en")}`),
        el("div.dim",
          e.client && [chip(e.role || e.client.id || e.client.source), " "],
          el("bdi", dotted((e.role || e.client?.id) && e.client.source, e.topic, e.detail)))),
      fill(el("time.side.dim"), { datetime: e.last, title: new Date(e.last).toLocaleString() }, [`${age(e.last)} ago`]));
  });
  return card("Recent faults", "", rows.length ? el("ul.rows", rows) : el("p.empty", "None so far."));
}
