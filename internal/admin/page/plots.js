// The plots of a listener. All share one cursor, which reads out the same second in each.

import { el, fill, svg } from "./dom.js";
import { bytes, count, latency, timeOfDay } from "./format.js";

/**
 * @typedef {Record<string, number>} Point a point of the history
 * @typedef {{key: string, tone: string, label: string, now: number}} Series
 * @typedef {{title: string, format: (value: number) => string, style: "area" | "line" | "bars", series: Series[]}} Plot
 *   A line is for durations: its scale is logarithmic, and it has gaps.
 */

const TOP = 14;
const HEIGHT = 60;
const LEAST_SECONDS = 60;
const FINEST_SECONDS = 0.0001;

/** The second that the reader points at, or null. */
let cursor = null;

/** @param {Element} chart @returns {[number, number]} */
const range = (chart) => [Number(chart.dataset.from), Number(chart.dataset.to)];

/** Moves the cursor for a pointer or a key, and reports whether it moved. @param {Event} event */
export function moveCursor(event) {
  const before = cursor;
  const chart = event.target.closest?.(".chart");
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const blurred = event.type === "focusout" && !event.relatedTarget?.matches(".chart");
  if (!chart || blurred || event.key === "Escape") cursor = null;
  else if (event instanceof PointerEvent) {
    const [from, to] = range(chart);
    const { left, width } = chart.getBoundingClientRect();
    cursor = Math.round(from + ((to - from) * (event.clientX - left)) / width);
  } else if (step) {
    const [from, to] = range(chart);
    cursor = Math.min(to, Math.max(from, (cursor ?? to) + step * (event.shiftKey ? 10 : 1)));
  }
  return cursor !== before;
}

/** @param {number} from @param {number} to @param {(at: number) => number} x in percent */
function timeAxis(from, to, x) {
  const step = [30, 60, 120].find((seconds) => to - from <= 2.5 * seconds) ?? Math.ceil((to - from) / 150) * 60;
  const ticks = [];
  for (let at = Math.ceil(from / step) * step; at <= to; at += step) {
    const place = `${x(at)}%`;
    const anchor = x(at) < 10 ? "start" : x(at) > 90 ? "end" : "middle";
    ticks.push(
      svg("line", { x1: place, x2: place, y1: TOP, y2: TOP + HEIGHT + 3 }),
      svg("text", { class: "time", x: place, y: TOP + HEIGHT + 15, "text-anchor": anchor }, timeOfDay(at * 1000).slice(0, step < 60 ? 8 : 5)));
  }
  return svg("g", {}, ticks);
}

/** @param {Plot} plot @param {Point[]} history @param {number} to the latest second */
function draw({ title, format, style, series }, history, to) {
  const from = Math.min(history[0]?.at ?? to, to - LEAST_SECONDS);
  const peak = Math.max(0, ...series.flatMap(({ key }) => history.map((p) => p[key] ?? 0)));
  const x = (at) => Number(((100 * (at - from)) / (to - from)).toFixed(2));
  const scale = style === "line" ? (value) => Math.log1p(value / FINEST_SECONDS) : (value) => value;
  const y = (value) => (HEIGHT - (peak && (HEIGHT * scale(value)) / scale(peak))).toFixed(1);
  const paths = series.map(({ key, tone }) => {
    const d = history.map((p, i) => {
      if (style === "area") return `${i ? "L" : "M"}${x(p.at)} ${y(p[key])}`;
      if (!p[key]) return "";
      if (style === "bars") return `M${x(p.at)} ${HEIGHT}V${y(p[key])}`;
      return `${history[i - 1]?.[key] ? "L" : "M"}${x(p.at)} ${y(p[key])}h0`;
    }).join("");
    return svg("g", { class: tone },
      style === "area" && d && svg("path", { class: "fill", d: `${d}V${HEIGHT}H${x(history[0].at)}Z` }),
      svg("path", { class: style, d }));
  });
  const read = cursor !== null && (history.findLast((p) => p.at <= cursor) ?? history[0]);
  const rule = (height) => svg("line", { x1: 0, x2: "100%", y1: height, y2: height });
  const label = `${title}. The arrow keys read out each second.`;
  return el("figure.card.plot",
    el("figcaption", title, read && el("span.readout", `at ${timeOfDay(read.at * 1000)}`)),
    fill(el("div.figures"), { "aria-live": read ? "polite" : "off" },
      series.map((s) => el(`div.${s.tone}`, el("b", format(read ? (read[s.key] ?? 0) : s.now)), el("span.key", s.label)))),
    svg("svg", { class: "chart", role: "img", tabindex: 0, "aria-label": label, "data-from": from, "data-to": to },
      rule(TOP), rule(TOP + HEIGHT), timeAxis(from, to, x),
      svg("text", { class: "peak", y: TOP - 4 }, peak > 0 && `${format(peak)}${style === "line" ? ", log scale" : ""}`),
      svg("svg", { y: TOP, height: HEIGHT, viewBox: `0 0 100 ${HEIGHT}`, preserveAspectRatio: "none" }, paths),
      read && svg("line", { class: "cursor", x1: `${x(read.at)}%`, x2: `${x(read.at)}%`, y1: TOP, y2: TOP + HEIGHT })));
}

/** @param {Record<string, any>} listener a listenerStatus */
export function plots({ history, current, absorbed, surfaced }) {
  const series = (key, tone, label, now = current[key]) => ({ key, tone, label, now });
  /** @type {Plot[]} */
  const all = [
    { title: "Requests", format: count, style: "area", series: [series("requests_per_second", "first", "per second")] },
    {
      title: "Throughput", format: (n) => `${bytes(n)}/s`, style: "area",
      series: [series("bytes_in_per_second", "first", "from clients"), series("bytes_out_per_second", "second", "to clients")],
    },
    {
      title: "Latency, no long polls", format: latency, style: "line",
      series: [series("p50_seconds", "first", "median"), series("p99_seconds", "second", "99th percentile")],
    },
    {
      title: cursor === null ? "Faults since start" : "Faults", format: count, style: "bars",
      series: [series("absorbed", "first", "absorbed", absorbed), series("surfaced", "bad", "reached a client", surfaced)],
    },
  ];
  return el("div.plots", all.map((plot) => draw(plot, history, current.at)));
}
