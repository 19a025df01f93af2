// The runs on record, and each one's timeline.

import { h } from "./dom.js";
import { clock, count, duration, money, plural } from "./format.js";
import { address, badge, choices, empty, facts, heading, pager, table, toneOf, when } from "./parts.js";
import { ask } from "./session.js";
import { argumentList, oneLine, prose, text } from "./text.js";

const STATUSES = { "": "All", running: "Running", waiting: "Waiting", failed: "Failed", completed: "Completed" };
const CALL_STATES = { awaiting: "needs approval", unknown: "outcome unknown", open: "no result yet" };
const EVENTS = { held: "held for approval", unknown: "outcome unknown", recovering: "checking whether it happened" };
const DECISIONS = ["approved", "denied", "resolved"];
const SOURCES = { cache: "from the cache", coalesced: "shared with another call" };

const statusOf = (run) => (run.rolled_back ? badge("", "rolled back") : badge(run.status));
const tokens = (usage) => `${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`;

export function runs(page, { runs: found, next, now }) {
  const columns = {
    Run: (run) => [
      h("a", { href: address("run", { id: run.id }) }, text(run.id)),
      h("p.quiet.clipped", oneLine(run.prompt)),
    ],
    Status: statusOf,
    Step: (run) => text(run.step ?? "Python"),
    Key: (run) => run.caller || "–",
    "#Started": (run) => when(run.started_at, now),
  };
  const advice = "An agent's run is kept once it has a name, or calls a tool that has effects.";
  return [
    heading("Runs", choices(page, "status", STATUSES, "")),
    found.length ? table(found, (run) => run.id, columns) : empty("No runs here", h("p", advice)),
    pager(page, next),
  ];
}

function item(tone, step, title, ...body) {
  const timing = [step.seconds && duration(step.seconds * 1000), step.at && clock(step.at)].filter(Boolean);
  return h(`li.${tone}`, h("header", h("h2", title), h("span.quiet", timing.join(" · "))), body);
}

const folded = (title, written) => h("details", h("summary", title), prose(written));
const passage = (written) => (written.length > 1500 ? folded(`${count(written.length)} characters`, written) : written && prose(written));

function happening({ event, at, actor, note }) {
  const by = DECISIONS.includes(event) && actor && [" by ", text(actor)];
  return h("li", h("time", clock(at)), h("span", EVENTS[event] ?? event, by, note && [": ", text(note)]));
}

const STEPS = {
  message: (step) => item("plain", step, step.title, passage(step.text)),
  failure: (step) => item("bad", step, "The run failed", prose(step.text)),
  attempt: (step) =>
    item(
      "warn",
      step,
      [{ retry: "Retry", fallback: "Fallback" }[step.then] ?? "Last attempt", badge("failed", [step.status, step.cause.replace("_", " ").replace("provider", "provider error")].join(" "))],
      facts([text(step.model), " failed", step.then === "fallback" && [", so ", text(step.next), " was asked"]]),
      passage(step.text),
    ),
  turn: (step) =>
    item(
      "busy",
      step,
      [`Turn ${step.number}`, !["stop", "tool_calls"].includes(step.finish) && badge("degraded", text(step.finish))],
      facts(text(step.model), SOURCES[step.source] ?? tokens(step.usage), step.cost > 0 && money(step.cost)),
      step.reasoning && folded("Reasoning", step.reasoning),
      passage(step.text),
    ),
  tool: (step) =>
    item(
      toneOf(step.status),
      step,
      [h("code", text(step.tool)), badge(step.status, CALL_STATES[step.status]), step.replayed && badge("", "replayed")],
      argumentList(step.fields),
      step.events?.length > 0 && h("ul.events", step.events.map(happening)),
      step.result && h("div.result", passage(step.result)),
      ["awaiting", "unknown"].includes(step.status) && h("p", h("a", { href: "#inbox" }, "Decide it in the inbox →")),
    ),
};

export function run(page, data) {
  const resume = async () => {
    const path = `runs/${encodeURIComponent(data.id)}/resume`;
    page.state.error = await ask(path, { body: {} }).then(() => null, (refusal) => refusal.message);
    page.refresh();
  };
  const canResume = data.status === "failed" && data.step && !data.rolled_back;
  const isTold = data.steps.at(-1)?.kind === "failure";
  return [
    heading([text(data.id), statusOf(data)], canResume && h("button", { onclick: resume }, "Resume")),
    facts(
      when(data.started_at, data.now),
      data.step ? ["step ", text(data.step)] : "a Python agent",
      data.caller && `key ${data.caller}`,
      plural(data.turns, "turn"),
      tokens(data.usage),
      data.cost == null ? "cost unknown" : money(data.cost),
    ),
    page.state.error && h("p.error", { role: "alert" }, page.state.error),
    h(
      "ol.card.timeline",
      data.earlier_messages > 0 && item("plain", {}, plural(data.earlier_messages, "earlier message")),
      data.steps.map((step) => STEPS[step.kind](step)),
      data.error && !isTold && STEPS.failure({ text: data.error }),
    ),
  ];
}
