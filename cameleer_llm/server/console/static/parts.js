// The pieces that several pages share.

import { h } from "./dom.js";
import { dateOf, fromNow } from "./format.js";

const TONES = {
  good: ["healthy", "completed", "done"],
  warn: ["degraded", "waiting", "awaiting", "unknown", "conflict"],
  bad: ["failing", "failed", "invalid", "denied", "revoked"],
  busy: ["running", "approved"],
};
const RANGES = { "10m": "10 min", "1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days", "1y": "1 year" };

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";
export const badge = (state, label = state) => h(`span.badge.${toneOf(state)}`, label);
export const heading = (title, ...controls) => h("header.heading", h("h1", { tabindex: -1 }, title), controls);
export const empty = (title, ...advice) => h("div.card.empty", h("h2", title), advice);
export const when = (moment, now) => h("time", { title: dateOf(moment).toLocaleString() }, fromNow(moment, now));
export const facts = (...items) => h("p.facts", items.filter(Boolean).map((item) => h("span", item)));

/** The address of a page. A parameter with no value is left out. */
export function address(page, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return `#${page}${query.size ? `?${query}` : ""}`;
}

export function choices({ name: page, query }, parameter, labels, standard) {
  const link = ([value, label]) =>
    h(
      "a",
      {
        href: address(page, { ...query, after: null, [parameter]: value }),
        "aria-current": (query[parameter] ?? standard) === value && "true",
      },
      label,
    );
  return h("nav.choices", { "aria-label": parameter }, Object.entries(labels).map(link));
}

export const rangeChoices = (page) => choices(page, "range", RANGES, "1h");

export function pager({ name, query }, next) {
  return h(
    "nav.pager",
    { "aria-label": "pages" },
    query.after && h("a.button", { href: address(name, { ...query, after: null }) }, "First page"),
    next && h("a.button", { href: address(name, { ...query, after: next }) }, "Next page"),
  );
}

/** `columns` maps each title to its cell. A title that starts with # is a number's. On a phone, rows are stacked. */
export function table(rows, keyOf, columns) {
  const cells = Object.entries(columns).map(([title, cell]) => ({
    title: title.replace("#", ""),
    style: title.startsWith("#") ? ".figure" : "",
    cell,
  }));
  const row = (each) =>
    h(
      "tr",
      { "data-key": keyOf(each) },
      cells.map(({ title, style, cell }) => h(`td${style}`, { "data-title": title }, cell(each))),
    );
  const head = h("tr", cells.map(({ title, style }) => h(`th${style}`, { scope: "col" }, title)));
  return h("div.card.rows", h("table", h("thead", head), h("tbody", rows.map(row))));
}
