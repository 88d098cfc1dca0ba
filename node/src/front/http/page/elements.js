// Making and updating elements. Users' text enters the page only as text nodes and attribute values.

/** @typedef {Element | string} Content */

/** @param {string} id */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Spells out the characters that would hide or reorder text.
 * @param {string} text
 */
const visible = (text) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (c) =>
    c === "\n" ? "\\n" : `\\u{${c.codePointAt(0)?.toString(16)}}`,
  );

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Content[]} children
 */
export function make(tag, attributes, ...children) {
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return element;
}

/** @param {Node} node */
const kind = (node) =>
  `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Changes only what differs, so that the focus and a selection outlast a refresh.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  if (old instanceof Element && fresh instanceof Element) {
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
  }
  patchChildren(old, [...fresh.childNodes]);
}

/**
 * @param {Node} parent
 * @param {Node[]} fresh
 */
function patchChildren(parent, fresh) {
  const spare = [...parent.childNodes];
  const children = fresh.map((child) => {
    const at = spare.findIndex((it) => kind(it) === kind(child));
    if (at < 0) return child;
    const [kept] = spare.splice(at, 1);
    patch(kept, child);
    return kept;
  });
  for (const gone of spare) gone.remove();
  // Moving a node drops its focus and selection, so the others move around the one in use.
  const used = [document.activeElement, getSelection()?.anchorNode ?? null];
  for (const [at, child] of children.entries()) {
    while (
      child.parentNode &&
      used.some((it) => child.contains(it)) &&
      parent.childNodes[at] !== child
    ) {
      parent.removeChild(parent.childNodes[at]);
    }
    if (parent.childNodes[at] !== child) parent.insertBefore(child, parent.childNodes[at] ?? null);
  }
}

/**
 * @param {string} id
 * @param {Content[]} contents
 */
export const show = (id, ...contents) =>
  patchChildren(part(id), [...make("div", {}, ...contents).childNodes]);

/** @param {string} text */
export const note = (text) => make("p", { class: "note" }, text);

/** @param {string} word */
export const badge = (word) => make("span", { class: word }, word);

/**
 * Each row has a key, by which it is known in the next refresh. A column that is empty throughout is hidden.
 * @param {[string, Record<string, Content>][]} rows
 * @param {string} ifEmpty
 */
export function table(rows, ifEmpty) {
  if (!rows.length) return note(ifEmpty);
  const headings = Object.keys(rows[0][1]).filter((name) => rows.some(([, row]) => row[name]));
  const head = make("tr", {}, ...headings.map((name) => make("th", { scope: "col" }, name)));
  const body = rows.map(([key, row]) =>
    make(
      "tr",
      { "data-key": key },
      ...headings.map((name) =>
        make("td", { "data-key": name }, ...(row[name] ? [row[name]] : [])),
      ),
    ),
  );
  return make("table", {}, make("thead", {}, head), make("tbody", {}, ...body));
}
