// What is being spent, saved and lost, and on which providers.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { compact, count, duration, money, percent, plural } from "./format.js";
import { address, badge, empty, heading, pager, rangeChoices, table, when } from "./parts.js";
import { text } from "./text.js";

const line = (name, colour, ...fields) => ({
  name,
  colour,
  of: (point) => (point[fields[0]] == null ? null : fields.reduce((sum, field) => sum + point[field], 0)),
});

const CHARTS = [
  { title: "Spend", format: money, least: 1e-6, nothing: "Nothing was spent", series: [line("Cost", "sand", "cost")] },
  {
    title: "Saved",
    format: money,
    least: 1e-6,
    nothing: "Nothing was saved",
    series: [
      line("Cache", "green", "saved_by_cache"),
      line("Coalescing", "blue", "saved_by_coalescing"),
      { name: "Prompt caching", colour: "violet", of: (at) => at.saved_by_prompt_cache - at.prompt_cache_premium },
    ],
  },
  {
    title: "Latency",
    note: "to a provider's first content",
    format: duration,
    asLines: true,
    least: 2,
    nothing: "No provider has answered",
    series: [line("p99", "grey", "p99"), line("p95", "violet", "p95"), line("Median", "blue", "p50")],
  },
  {
    title: "Errors",
    note: "attempts, even if retried",
    format: compact,
    least: 2,
    nothing: "No attempt has failed",
    series: [
      line("Provider", "red", "provider", "bad_reply"),
      line("Rate or quota", "sand", "rate_limit", "quota"),
      line("Network", "violet", "timeout", "connection"),
      line("Credentials", "blue", "authentication"),
      line("Bad request", "grey", "bad_request"),
    ],
  },
];

function tiles(total, isOneModel) {
  const tile = (title, figure, detail) => h("div.card.tile", h("h2", title), h("strong", figure), h("p.quiet", detail));
  const doubts = [total.unpriced && `${count(total.unpriced)} unpriced`, total.estimated && `${count(total.estimated)} estimated`];
  const tokens = `${compact(total.input_tokens + total.output_tokens)} tokens`;
  const whole = total.cost + total.saved;
  return h(
    "div.tiles",
    tile("Spend", money(total.cost), [tokens, ...doubts].filter(Boolean).join(", ")),
    tile("Saved", money(total.saved), `${percent(whole ? total.saved / whole : 0)} of the cost without reuse`),
    tile("Answers", count(total.answers), `${count(total.hits)} with no call to a provider`),
    isOneModel
      ? tile("Failed attempts", count(total.failures - total.hung_up), `and ${plural(total.hung_up, "hang-up")}`)
      : tile("Gateway errors", count(total.unanswered), `and ${count(total.refused)} refused with a 4xx`),
  );
}

function modelTable(page, { models, now }) {
  const lastFault = ([at, message]) => h("p.quiet.fault", when(at, now), ": ", text(message));
  return table(models, (each) => each.model, {
    Model: (each) => [
      h("a", { href: address("overview", { range: page.query.range, model: each.model }) }, text(each.model)),
      each.last_fault && (each.fault_share > 0 || page.name === "providers") && lastFault(each.last_fault),
    ],
    Now: (each) => badge(each.state),
    "#Attempts": (each) => count(each.calls),
    "#Faults": (each) => percent(each.fault_share),
    "#Median": (each) => duration(each.p50),
    "#p95": (each) => duration(each.p95),
    "#Spend": (each) => (each.unpriced && !each.cost ? "no price" : money(each.cost)),
  });
}

function noCalls() {
  const body = `{"model": "simulator/demo", "messages": [{"role": "user", "content": "Hi"}]}`;
  return empty(
    "No model calls in this range",
    h("p", "Calls through the gateway and from routes show here within seconds. To see one:"),
    h("pre", `curl ${new URL("v1/chat/completions", location)} \\\n  -d '${body}'`),
    h("p.quiet", "Once the server has keys, add -H 'Authorization: Bearer KEY'."),
  );
}

/** Sums of money are all zero with no price list, which is not the same as spending and saving nothing. */
const withPriceNote = (each, total) =>
  each.format === money && total.unpriced && !total.cost ? { ...each, nothing: "These models have no known price" } : each;

export function overview(page, data) {
  const { model, range } = page.query;
  const { total, waiting } = data;
  const isQuiet = !(total.calls + total.hits + total.refused + total.unanswered);
  return [
    heading(model ? text(model) : "Overview", rangeChoices(page)),
    model && h("p", h("a", { href: address("overview", { range }) }, "← All models")),
    waiting > 0 && h("a.notice", { href: "#inbox" }, `${plural(waiting, "call")} waiting for you`, h("span", "Open the inbox →")),
    isQuiet ? noCalls() : [tiles(total, model), h("div.charts", CHARTS.map((each) => chart(page, data, withPriceNote(each, total))))],
    !model && data.models.length > 0 && [
      h("header.heading", h("h2", "Providers"), h("a", { href: address("providers", { range }) }, "See all")),
      modelTable(page, data),
    ],
  ];
}

export function providers(page, data) {
  return [
    heading("Providers", rangeChoices(page)),
    data.models.length ? modelTable(page, data) : noCalls(),
    pager(page, data.next),
    h(
      "p.quiet",
      "A fault is a failure that is the provider's, unlike a bad request or a hang-up. A model is failing when half ",
      "of its latest attempts are faults, degraded at one in twenty, and idle after five minutes with none.",
    ),
  ];
}
