// The calls that wait for a person. A card keeps its place and its size once it is decided, here or elsewhere, so
// that no other call's button ever slides under the pointer.

import { h } from "./dom.js";
import { address, badge, empty, facts, heading, pager, when } from "./parts.js";
import { ask } from "./session.js";
import { argumentList, oneLine, text } from "./text.js";

async function decide(page, card, action, body, verdict) {
  if (card.isBusy || card.verdict) return;
  Object.assign(card, { isBusy: true, error: null });
  page.redraw();
  try {
    await ask(`calls/${encodeURIComponent(card.call.id)}/${action}`, { body });
    card.verdict = verdict;
  } catch (refusal) {
    card.error = refusal.message;
  }
  await page.refresh();
  card.isBusy = false;
  page.redraw();
}

function controls(page, card) {
  const { call } = card;
  // Not `disabled`, which would take the keyboard's focus away.
  const state = { "aria-disabled": Boolean(card.isBusy || card.verdict) && "true" };
  const button = (style, label, ...decision) =>
    h(`button${style}`, { type: "button", onclick: () => decide(page, card, ...decision), ...state }, label);
  const form = (label, required, submit, send) => {
    const onsubmit = (event) => {
      event.preventDefault();
      send(event.currentTarget.elements.said.value);
    };
    const field = h("input", { name: "said", placeholder: label, "aria-label": label, autocomplete: "off", required });
    return h("form", { onsubmit }, field, h("button", state, submit));
  };
  if (call.status === "awaiting") {
    return [
      button(".primary", "Approve", "approve", {}, "Approved"),
      form("Reason, for the model", false, "Deny", (reason) => decide(page, card, "deny", { reason }, "Denied")),
    ];
  }
  return [
    form("Its result", true, "It happened", (result) => decide(page, card, "resolve", { result }, "Recorded as done")),
    !call.is_still_running && button("", "It did not: run it again", "resolve", { retry: true }, "To be run again"),
  ];
}

function cardOf(page, card, now) {
  const { call, verdict } = card;
  const isUnknown = call.status === "unknown";
  const advice = call.is_still_running ? "It is still running, and may yet end by itself." : "Find out whether it happened.";
  return h(
    `article.card.call${verdict ? ".decided" : ""}`,
    { "data-key": `${call.id} ${call.status}` },
    h(
      "header",
      h("h2", text(call.tool)),
      h("span", { role: "status" }, verdict ? badge("", verdict) : badge("waiting", isUnknown ? "Outcome unknown" : "Needs approval")),
    ),
    facts(
      when(call.asked_at, now),
      call.caller && `key ${call.caller}`,
      call.run_id && h("a", { href: address("run", { id: call.run_id }) }, text(call.run_id)),
      !call.step && (call.run_id ? "goes on when its agent resumes it" : "goes on when its caller asks again"),
    ),
    call.prompt && h("p.quiet.clipped", "Prompt: ", oneLine(call.prompt)),
    isUnknown && h("p", text(call.note ?? ""), ` ${advice} Its idempotency key is `, h("code", text(call.id)), "."),
    argumentList(call.fields),
    h("div.controls", controls(page, card)),
    card.error && h("p.error", { role: "alert" }, card.error),
  );
}

export function inbox(page, { calls, next, now }) {
  const cards = (page.state.cards ??= new Map());
  const waiting = new Map(calls.map((call) => [`${call.id} ${call.status}`, call]));
  for (const [key, call] of waiting) cards.set(key, Object.assign(cards.get(key) ?? {}, { call }));
  for (const [key, card] of cards) {
    if (!card.isBusy) card.verdict = waiting.has(key) ? null : (card.verdict ?? "No longer here");
  }
  const decided = [...cards].filter(([, card]) => card.verdict);
  const clear = () => {
    for (const [key] of decided) cards.delete(key);
    page.redraw();
  };
  return [
    heading("Inbox", decided.length > 0 && h("button", { onclick: clear }, "Clear decided")),
    cards.size
      ? h("div.calls", [...cards.values()].map((card) => cardOf(page, card, now)))
      : empty("Nothing is waiting", h("p", "A tool call shows here when it needs approval, or when no one knows whether it happened.")),
    pager(page, next),
  ];
}
