// A list beside the details of one of its rows. On a narrow screen, one or the other.

import { drawer, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { keepFresh, succession } from "./live.js";
import { empty } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {string} page @param {string} [id] */
export const address = (page, id) => `#/${page}${id ? `/${encodeURIComponent(id)}` : ""}`;

/** A list's row of two lines, each with a start and an end. @param {string} href @param {Child[]} cells */
export const row = (href, ...cells) =>
  h(
    "a",
    { class: "row", href },
    cells.map((cell) => h("span", "", cell)),
  );

/** @param {Child} title @param {Child[]} rest */
export const detailHeader = (title, ...rest) => h("header", "title", h("h2", "", title), ...rest);

/**
 * @param {object} parts
 * @param {string} parts.page
 * @param {AbortSignal} parts.signal
 * @param {Child} parts.list
 * @param {(id: string, signal: AbortSignal) => HTMLElement} parts.detail
 */
export function split({ page, signal, list, detail }) {
  const listPane = h("div", "list-pane", list);
  const detailPane = h("div", { class: "detail-pane", tabindex: 0 });
  const element = h("div", `split ${page}`, listPane, detailPane);
  const nextDetail = succession(signal);
  let openId = "";

  function markOpenRow() {
    for (const link of listPane.querySelectorAll("a.row")) {
      link.ariaCurrent = link.getAttribute("href") === address(page, openId) ? "true" : null;
    }
  }
  new MutationObserver(markOpenRow).observe(listPane, { childList: true, subtree: true });

  return {
    element,
    /** @param {string} id */
    open(id) {
      if (id && id === openId) return;
      openId = id;
      const shown = nextDetail();
      element.classList.toggle("has-detail", Boolean(id));
      const back = h("a", { class: "back", href: address(page) }, icon("back"), `All ${page}`);
      fill(detailPane, id && [back, detail(id, shown)]).scrollTop = 0;
      markOpenRow();
    },
    /** Where there is room for both panes. It never replaces what the person is reading. @param {string} [id] */
    openIfIdle(id) {
      const isIdle = !signal.aborted && location.hash === address(page);
      if (id && isIdle && matchMedia("(min-width: 1000px)").matches) location.replace(address(page, id));
    },
  };
}

/** @param {string} noun */
export const missing = (noun) =>
  empty("search", `No such ${noun}`, "It may have been removed, or your key may not see it.");

/**
 * A record that is kept current.
 * @template T
 * @param {AbortSignal} signal
 * @param {{noun: string, load: () => Promise<T | null>, draw: (record: T) => Child}
 *   & Parameters<typeof keepFresh>[2]} how
 */
export function liveDetail(signal, { noun, load, draw, ...when }) {
  const element = h("article", "detail");
  const show = drawer(element, (/** @type {T | null} */ record) => (record ? draw(record) : missing(noun)));
  keepFresh(signal, async () => show(await load()), when);
  return element;
}
