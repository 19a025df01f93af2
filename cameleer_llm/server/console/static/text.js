// Text that a model, a tool or a caller wrote, shown so that it cannot look like something that it is not.

import { h } from "./dom.js";
import { count } from "./format.js";

const MAX_MARKS = 2000;
const MAX_UNFOLDED_CHARS = 5000;
const UNSEEN = String.raw`(?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]`;
// A right-to-left letter turns round the numbers near it, unless its run is set apart.
const LETTER = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
const RIGHT_TO_LEFT = `(?!${UNSEEN})${LETTER}`;
const SPECIAL = new RegExp(`(${UNSEEN})|((?:${RIGHT_TO_LEFT})+(?: +(?:${RIGHT_TO_LEFT})+)*)`, "gu");
const ANY_UNSEEN = new RegExp(UNSEEN, "gu");
const MIXED_ALPHABETS = /\p{sc=Latin}[\p{sc=Cyrillic}\p{sc=Greek}]|[\p{sc=Cyrillic}\p{sc=Greek}]\p{sc=Latin}/u;

const codeOf = (char) => `U+${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** With each character that cannot be seen spelled out. */
export function text(written) {
  const pieces = [];
  let end = 0;
  for (const { 0: found, 1: unseen, index } of written.matchAll(SPECIAL)) {
    if (pieces.length >= 2 * MAX_MARKS) break;
    pieces.push(written.slice(end, index), unseen ? h("mark", codeOf(unseen)) : h("bdi", found));
    end = index + found.length;
  }
  const rest = written.slice(end).replace(ANY_UNSEEN, (char) => `[${codeOf(char)}]`);
  // Past the bound, the rest is forced into the order in which it is stored.
  return h("span.written", pieces, pieces.length < 2 * MAX_MARKS ? rest : h("bdo", { dir: "ltr" }, rest));
}

/** For reading and not for deciding on, so line ends and the joiners in emoji are left to do their work. */
export function prose(written) {
  const plain = written.replaceAll("\r\n", "\n").replaceAll("\u00a0", " ");
  return h("div.prose", text(plain.replace(/(?<=\p{Extended_Pictographic}\ufe0f?)[\ufe0f\u200d]/gu, "")));
}

export const oneLine = (written) => text(written.replace(/\s+/g, " "));

function grouped(number) {
  const [whole, ...fraction] = number.split(".");
  return /^-?\d{7,}$/.test(whole) && h("small", [BigInt(whole).toLocaleString("en-US"), ...fraction].join("."));
}

// Laying out a megabyte takes seconds, and would put the other arguments and the buttons out of sight.
function foldedIfLong(value) {
  if (value.length <= MAX_UNFOLDED_CHARS) return text(value);
  return h("details", h("summary.caution", `${count(value.length)} characters: open to read them`), text(value));
}

/** A call's arguments, whole. The server sends each as text, so no number is rounded. */
export function argumentList(fields) {
  if (!fields.length) return h("p.quiet", "No arguments.");
  const all = fields.flatMap((field) => [field.path, field.text]).join(" ");
  return [
    h(
      "dl.arguments",
      fields.map(({ path, kind, text: value }) =>
        h("div", h("dt", text(path)), h(`dd.${kind}`, foldedIfLong(value), kind === "number" && grouped(value))),
      ),
    ),
    all.search(ANY_UNSEEN) >= 0 && h("p.caution", "These arguments hold invisible characters, shown by their codes."),
    MIXED_ALPHABETS.test(all) && h("p.caution", "A word here mixes alphabets, so it may not be what it looks like."),
  ];
}
