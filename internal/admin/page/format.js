// Puts figures into words.

/** The server's time at the last answer, so that ages do not depend on the browser's clock. */
export const clock = { now: 0 };

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => compact.format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; n >= 1000 && unit < units.length - 1; unit++) n /= 1024;
  return `${count(n)} ${units[unit]}`;
}

/** @param {number | undefined} seconds */
export function latency(seconds) {
  if (!seconds) return "–";
  return seconds < 1 ? `${Number((seconds * 1000).toPrecision(2))} ms` : `${count(seconds)} s`;
}

/** @param {string} time */
export function age(time) {
  const seconds = Math.max(0, Math.floor((clock.now - Date.parse(time)) / 1000));
  if (seconds < 120) return `${seconds}\u00a0s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}\u00a0min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)}\u00a0h`;
  return `${Math.floor(seconds / 86_400)}\u00a0days`;
}

/** @param {number} millis since the epoch */
export const timeOfDay = (millis) => new Date(millis).toLocaleTimeString("en-GB");

/** @param {...(string | number | false | undefined)} facts */
export const dotted = (...facts) => facts.filter(Boolean).join(" · ");
