// The answer to "what is wrong, and for whom?". It never depends on the search.

import { card, chip, el, fill, folded } from "./dom.js";
import { age, dotted, plural } from "./format.js";

/**
 * @typedef {Record<string, any>} Status status.json
 * @typedef {Record<string, any>} Problem a problem
 */

const NAMES_SHOWN = 8;
const PAST_SHOWN = 3;

/** @param {"good" | "warn" | "bad"} tone @param {string} headline @param {...import("./dom.js").Child} body */
export function banner(tone, headline, ...body) {
  document.title = tone === "good" ? "Culvert" : `${headline} · Culvert`;
  const mark = fill(el("span.mark"), { "aria-hidden": "true" }, [tone === "good" ? "✓" : "!"]);
  return el(`section.verdict.${tone}`, mark, el("div", fill(el("h2"), { role: "status" }, [headline]), body));
}

/** @param {Status} status @param {"problems" | "past"} when @returns {Element[]} */
function problems({ listeners }, when) {
  return listeners.flatMap((l) => l[when].map((p) => problem(p, when, listeners.length > 1 ? `${l.name}: ` : "")));
}

/** @param {Problem} problem @param {string} when @param {string} label */
function problem({ what, why, command, since, last, whom, topics, more }, when, label) {
  const names = (title, list) => list.length > 0 && [
    el("dt.dim", title),
    el(`dd.chips.${title.toLowerCase()}-named`, folded(`${when} ${label}${what} ${title}`, list.map((name) => chip(name)), NAMES_SHOWN, more)),
  ];
  return el("li",
    el("div",
      el("strong", label, what),
      el("div.dim", el("bdi", dotted(since && `For ${age(since)}`, last && `Latest ${age(last)} ago`, why))),
      command && el("code", command)),
    el("dl",
      names("Topics", topics),
      names("Clients", whom) || [el("dt.dim", "Clients"), el("dd.dim", "None is known to need it now")]));
}

/** @param {Status} status */
export function verdict(status) {
  const { listeners, draining } = status;
  const sum = (figure) => listeners.reduce((total, l) => total + figure(l), 0);
  const now = problems(status, "problems");
  const rows = el("ul.problems", now);
  const open = plural(sum((l) => l.connections), "client connection");
  if (draining) return banner("warn", "Shutting down", el("p", `${open} left to close.`), rows);
  if (listeners.length === 0) return banner("warn", "No listener has started");
  if (listeners.some((l) => !l.ready)) return banner("bad", "Clients cannot be served", rows);
  if (now.length > 0) {
    const affected = sum((l) => l.affected_clients);
    return banner("warn", `${plural(now.length, "problem")}, ${affected ? plural(affected, "client") : "no client"} affected`, rows);
  }
  return banner("good", "All is well", el("p", `${plural(sum((l) => l.brokers.length), "broker")} answering, and ${open} with no error in the last 10 seconds.`));
}

/** @param {Status} status */
export function earlier(status) {
  const past = problems(status, "past");
  return past.length > 0 && card("Earlier", "in the last 15 minutes, and not in the last 10 seconds",
    el("ul.problems", folded("past", past, PAST_SHOWN)));
}

/** Stands above any verdict, since a rehearsal explains what follows. @param {Status} status */
export function rehearsals({ listeners }) {
  const row = (r) => el("li", el("code", r.text), el("span.dim", dotted(r.state, `${plural(r.hits, "request")} hit`)));
  return listeners.filter((l) => l.rehearsal).map((l) => {
    const rules = l.rules.filter((r) => r.rehearsed);
    return el("section.rehearsal.second",
      el("strong.toned", `Rehearsal: ${l.name} injects faults on purpose`),
      rules.length > 0 ? el("ul", rules.map(row)) : el("p.dim", "It has no such rule now, and a reload can add one."));
  });
}
