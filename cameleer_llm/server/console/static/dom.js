// Building elements, and bringing the page up to date in place. Every string becomes a text node.

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const EVENTS = ["onclick", "onsubmit", "onkeydown", "onpointermove", "onpointerdown", "onpointerleave", "onblur"];

/** `h("a.button", {href}, "Text")`. The attributes may be left out, and an empty child is skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Makes `shown` like `wanted`, keeping its nodes, and with them the focus, the selection and what is typed. */
export function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  for (const name of EVENTS) shown[name] = wanted[name];

  const spare = Map.groupBy(shown.childNodes, identity);
  const pairs = [...wanted.childNodes].map((child) => [spare.get(identity(child))?.shift(), child]);
  for (const nodes of spare.values()) for (const node of nodes) node.remove();
  let place = shown.firstChild;
  for (const [old, child] of pairs) {
    if (old) patch(old, child);
    if (old && old === place) place = place.nextSibling;
    else shown.insertBefore(old ?? child, place);
  }
}
