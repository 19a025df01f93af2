// A chart over time, as stacked bars or as lines. Its legend gives the range's figures, or those under the cursor.

import { h } from "./dom.js";
import { dateOf } from "./format.js";

const HEIGHT = 100;
const DAY = 86400;

/** The next round number, whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((step) => step * power >= value) * power;
}

export function timeOf(start, { seconds, points }) {
  const day = { month: "short", day: "numeric" };
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (seconds === DAY) return dateOf(start).toLocaleDateString([], { ...day, timeZone: "UTC" });
  if (seconds * points.length > DAY) return dateOf(start).toLocaleString([], { ...day, ...time });
  return dateOf(start).toLocaleTimeString([], seconds < 60 ? { ...time, second: "2-digit" } : time);
}

/** For each series, the [foot, head] of its bar at each point. Negative values hang below the axis. */
function stacked(series, points) {
  const reached = points.map(() => [0, 0]);
  return series.map(({ of }) =>
    points.map((point, x) => {
      const value = of(point) || 0;
      const side = value < 0 ? 1 : 0;
      return [reached[x][side], (reached[x][side] += value)];
    }),
  );
}

const bars = (spans, y) =>
  spans.map(([foot, head], x) => (foot === head ? "" : `M${x + 0.12} ${y(foot)}h.76V${y(head)}h-.76z`)).join("");

function line(spans, y) {
  const has = (x) => spans[x]?.[0] != null;
  const piece = ([value], x) => {
    if (!has(x)) return "";
    if (!has(x - 1) && !has(x + 1)) return `M${x + 0.12} ${y(value)}h.76`; // A lone point is a dash.
    return `${has(x - 1) ? "L" : "M"}${x + 0.5} ${y(value)}`;
  };
  return spans.map(piece).join("");
}

/** `page.state.cursor` is the start of the point that is pointed at, in all of a page's charts at once. */
export function chart(page, data, { title, note, series, format, asLines, least, nothing }) {
  const { points } = data;
  const spans = asLines ? series.map(({ of }) => points.map((point) => [of(point)])) : stacked(series, points);
  const values = spans.flat(2).filter(Boolean);
  const top = roundUp(Math.max(least, ...values));
  const bottom = Math.min(0, ...values);
  const y = (value) => (HEIGHT * ((top - value) / (top - bottom))).toFixed(2);
  const cursor = points.findIndex((point) => point.start === page.state.cursor);

  const pointAt = (x) => {
    if (page.state.cursor === points[x]?.start) return;
    page.state.cursor = points[x]?.start;
    page.redraw();
  };
  const follow = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    pointAt(Math.floor(((event.clientX - box.left) / box.width) * points.length));
  };
  const step = (event) => {
    const last = points.length - 1;
    const left = cursor < 0 ? last : Math.max(cursor - 1, 0);
    const right = cursor < 0 ? last : Math.min(cursor + 1, last);
    const to = { ArrowLeft: left, ArrowRight: right, Home: 0, End: last, Escape: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    pointAt(to);
  };

  const plot = h(
    "svg",
    {
      viewBox: `0 0 ${points.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      tabindex: 0,
      "aria-label": `${title} over time. The arrow keys move through it.`,
      onpointermove: follow,
      onpointerdown: follow,
      onpointerleave: (event) => event.pointerType === "mouse" && pointAt(-1),
      onblur: () => pointAt(-1),
      onkeydown: step,
    },
    h("path.grid", { d: [top, (top + bottom) / 2, 0].map((value) => `M0 ${y(value)}H${points.length}`).join("") }),
    cursor >= 0 && h("rect.cursor", { x: cursor, width: 1, height: HEIGHT }),
    series.map(({ colour }, n) => h(`path.${colour}.${asLines ? "line" : "bars"}`, { d: (asLines ? line : bars)(spans[n], y) })),
  );
  const pointed = points[cursor] ?? data.total;
  const legend = series.map(({ name, colour, of }) =>
    h("li", h(`i.${colour}`), name, h("b", format(asLines ? of(pointed) : of(pointed) || 0))),
  );
  const ticks = [0, Math.floor(points.length / 2), points.length - 1].map((x) => h("span", timeOf(points[x].start, data)));
  return h(
    "section.card.chart",
    { "aria-label": title },
    h("header", h("h2", title), h("span.quiet", cursor < 0 ? note : timeOf(points[cursor].start, data))),
    h(
      "div.plot",
      h("div.scale", [top, (top + bottom) / 2, bottom].map((value) => h("span", values.length ? format(value) : " "))),
      plot,
      !values.length && h("p.nothing", nothing),
      h("div.ticks", ticks),
    ),
    h("ul.legend", legend),
  );
}
