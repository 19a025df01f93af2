// Each key, with its budget and its use.

import { h } from "./dom.js";
import { count, money } from "./format.js";
import { badge, empty, heading, pager, table, when } from "./parts.js";
import { text } from "./text.js";

function budget(key, now) {
  if (key.budget == null) return h("div.budget.quiet", "None");
  const limit = key.budget;
  return h(
    "div.budget",
    h("span", h("b", money(key.spent)), ` of ${money(limit)}`, key.period !== "total" && ` a ${key.period}`),
    h("meter", { value: key.spent, max: limit, low: limit * 0.75, high: limit * 0.95, optimum: 0, "aria-label": "Spent" }),
    key.resets_at && h("span.quiet", "resets ", when(key.resets_at, now)),
  );
}

function limits(key) {
  const said = [
    key.models?.length && `models ${key.models.join(", ")}`,
    key.tools?.length && `tools ${key.tools.join(", ")}`,
    key.rpm && `${count(key.rpm)} requests/min`,
    key.tpm && `${count(key.tpm)} tokens/min`,
    key.concurrency && `${count(key.concurrency)} at once`,
  ];
  return h("p.quiet", text(said.filter(Boolean).join(" · ")));
}

export function keys(page, { keys: found, keyless, next, now }) {
  const rows = keyless.month.answers && !page.query.after ? [...found, { name: "", ...keyless }] : found;
  const columns = {
    Key: (key) => [h("b", key.name || "(no key)"), key.admin && badge("", "admin"), key.revoked_at && badge("revoked"), limits(key)],
    Budget: (key) => budget(key, now),
    "#Today (UTC)": (key) => money(key.today.cost),
    "#30 days": (key) => money(key.month.cost),
    "#Saved, 30 days": (key) => money(key.month.saved),
    "#Answers, 30 days": (key) => count(key.month.answers),
  };
  const noKeys = empty(
    "There are no keys",
    h("p", "So the server answers only this machine. With the first key, every caller needs one."),
    h("pre", "cameleer keys create my-app --budget 20"),
  );
  return [
    heading("Keys"),
    rows.length > 0 && table(rows, (key) => key.name, columns),
    !found.length && !page.query.after && noKeys,
    pager(page, next),
  ];
}
