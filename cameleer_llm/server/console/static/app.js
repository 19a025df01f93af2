// The frame: which page the address names, signing in, and refreshing. A page is a function from data to elements.

import { h, patch } from "./dom.js";
import { clock } from "./format.js";
import { inbox } from "./inbox.js";
import { keys } from "./keys.js";
import { overview, providers } from "./overview.js";
import { empty } from "./parts.js";
import { run, runs } from "./runs.js";
import { ask, credential, signInWithKey, signInWithLink, signOut } from "./session.js";

const REFRESH_EVERY_MS = 3000;
const PAGES = { overview, inbox, runs, run, providers, keys };
const TABS = { overview: "Overview", inbox: "Inbox", runs: "Runs", providers: "Providers", keys: "Keys" };

let page; // The one that is shown: its name, query, data, last refusal, and whatever `state` it keeps.
let latest; // The last data of any page, for the frame.
let signInError;
let timer;
let asked = 0;

const brand = () => h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Cameleer");

function leave(why) {
  signOut();
  latest = page.data = null;
  page.state = {};
  signInError = why;
  redraw();
}

function signInForm() {
  const onsubmit = async (event) => {
    event.preventDefault();
    const key = event.currentTarget.elements.key.value.trim();
    signInError = await signInWithKey(key).then(() => null, (refusal) => refusal.message);
    refresh();
  };
  return h(
    "main.sign-in",
    { "data-key": "sign-in" },
    h(
      "form.card",
      { onsubmit },
      h("h1", brand()),
      h("label", "Admin key", h("input", { name: "key", type: "password", placeholder: "cml_…", autocomplete: "current-password", required: true, autofocus: true })),
      signInError && h("p.error", { role: "alert" }, signInError),
      h("button.primary", "Sign in"),
      h("p.quiet", "On the server's own machine, open the link that it printed when it started. Or make a key:"),
      h("pre", "cameleer keys create NAME --admin"),
    ),
  );
}

function frame() {
  const { data, refusal } = page;
  const tab = ([name, label]) =>
    h(
      "a",
      { href: `#${name}`, "aria-current": name === (page.name === "run" ? "runs" : page.name) && "page" },
      label,
      name === "inbox" && latest?.waiting > 0 && h("span.count", `${latest.waiting}`),
    );
  const body = data ? PAGES[page.name](page, data) : refusal ? empty("This cannot be shown", h("p", refusal.message)) : h("p.loading", "Loading…");
  return [
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "main" }, Object.entries(TABS).map(tab)),
      h("span.user", h("span.quiet", latest?.user), h("button", { onclick: () => leave(null) }, "Sign out")),
    ),
    h("main", { "data-key": location.hash }, body),
    data && refusal && h("p.stale", { role: "alert" }, `${refusal.message} This is as of ${clock(data.now)}. Trying again…`),
  ];
}

function redraw() {
  patch(document.getElementById("app"), h("div", { id: "app" }, credential() ? frame() : signInForm()));
  document.title = `${latest?.waiting ? `(${latest.waiting}) ` : ""}${TABS[page.name] ?? "Run"} · Cameleer`;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++asked;
  if (!credential()) return redraw();
  const [data, refusal] = await ask(`pages/${page.name}?${new URLSearchParams(page.query)}`).then(
    (reply) => [reply, null],
    (error) => [null, error],
  );
  if (mine !== asked) return; // A later request has the later word.
  if (refusal?.status === 401) return leave(refusal.message);
  if (data) latest = page.data = data;
  page.refusal = refusal;
  // A hidden tab still looks now and then, for the count in its title.
  timer = setTimeout(refresh, REFRESH_EVERY_MS * (document.hidden ? 10 : 1));
  redraw();
}

async function navigate() {
  if (location.hash.startsWith("#link=")) {
    const token = location.hash.slice("#link=".length);
    history.replaceState(null, "", "#overview");
    signInError = await signInWithLink(token).then(() => null, (refusal) => refusal.message);
  }
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const isFirst = !page;
  page = { name: Object.hasOwn(PAGES, name) ? name : "overview", query: parameters, state: {}, redraw, refresh };
  redraw();
  await refresh();
  if (!isFirst && document.activeElement === document.body) document.querySelector("h1")?.focus();
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => page && !document.hidden && refresh());
navigate();
