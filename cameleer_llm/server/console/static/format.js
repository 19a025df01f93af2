// Numbers and times as people read them.

const formatter = (options) => new Intl.NumberFormat("en-US", options).format;
const cents = formatter({ style: "currency", currency: "USD" });
const smallChange = formatter({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const threeDigits = formatter({ maximumSignificantDigits: 3 });
const orDash = (format) => (value) => (value == null ? "–" : format(value));

export const count = orDash(formatter({}));
export const compact = orDash(formatter({ notation: "compact", maximumSignificantDigits: 3 }));
export const percent = orDash(formatter({ style: "percent", maximumFractionDigits: 1 }));
export const money = orDash((usd) => (usd === 0 || Math.abs(usd) >= 0.1 ? cents : smallChange)(usd));
export const duration = orDash((ms) => (ms < 999.5 ? `${threeDigits(ms)} ms` : `${threeDigits(ms / 1000)} s`));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** From the server's seconds, or its ISO text. */
export const dateOf = (moment) => new Date(typeof moment === "number" ? moment * 1000 : moment);
export const clock = (moment) => dateOf(moment).toLocaleTimeString([], { hourCycle: "h23" });

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

export function fromNow(moment, now) {
  const seconds = dateOf(moment) / 1000 - now;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return relative.format(Math.trunc(seconds / size), unit);
  return seconds > 1 ? "in under a minute" : "just now";
}
