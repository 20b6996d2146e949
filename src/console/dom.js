// Builds DOM nodes. Every string passes through here as text, with its invisible characters made visible.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

// Controls, direction overrides, zero-width and tag characters; but not the selector that colours an emoji.
const INVISIBLE = /(?!(?<=\p{Extended_Pictographic})\ufe0f)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{DI}]/gu;

/** @param {string} text @param {string} [kept] */
function visible(text, kept = "") {
  const shown = document.createDocumentFragment();
  let from = 0;
  for (const { 0: letter, index } of text.matchAll(INVISIBLE)) {
    if (kept.includes(letter)) continue;
    const mark = document.createElement("span");
    mark.className = "invisible";
    mark.textContent = `U+${letter.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
    shown.append(text.slice(from, index), mark);
    from = index + letter.length;
  }
  shown.append(text.slice(from));
  return shown;
}

/** Text that keeps its line breaks and tabs. @param {string} text */
export const lines = (text) => visible(text, "\n\t");

/** @param {Child[]} children */
const nodes = (children) =>
  children
    .flat(2)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(String(child))));

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/**
 * A function among the attributes is a listener.
 * @template {Element} E @param {E} element @param {Attributes} attributes
 */
function dress(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} [attributes] a string is the class
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const named = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return fill(dress(document.createElement(tag), named), ...children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  fill(dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);

/**
 * Gives a function that redraws `element` only when the data differs, so that a refresh keeps focus and selected text.
 * @template T @param {Element} element @param {(data: T) => Child} draw
 */
export function drawer(element, draw) {
  let drawn = "";
  return (/** @type {T} */ data) => {
    const signature = JSON.stringify([data]);
    if (signature !== drawn) fill(element, draw(data));
    drawn = signature;
  };
}

/**
 * Like `drawer` for a list: the rows whose data is the same stay where they are.
 * @template T @param {Element} list @param {(item: T) => Element} draw
 */
export function listDrawer(list, draw) {
  /** @type {Map<string, Element>} */
  let rows = new Map();
  return (/** @type {T[]} */ items) => {
    const before = rows;
    rows = new Map();
    for (const item of items) {
      const signature = JSON.stringify(item);
      rows.set(signature, before.get(signature) ?? draw(item));
    }
    for (const [signature, row] of before) if (!rows.has(signature)) row.remove();
    let place = list.firstElementChild;
    for (const row of rows.values()) {
      if (row === place) place = row.nextElementSibling;
      else list.insertBefore(row, place);
    }
  };
}
