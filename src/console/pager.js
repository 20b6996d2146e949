// A live list in pages, newest first.

import { drawer, h, listDrawer } from "./dom.js";
import { keepFresh, succession } from "./live.js";
import { muted } from "./widgets.js";

export const PAGE_SIZE = 50;

/**
 * @template {{id: string, createdAt: string}} T
 * @param {AbortSignal} signal
 * @param {object} how
 * @param {(after: string | null, limit: number) => Promise<{items: T[], next: string | null}>} how.fetch
 *   may give a short page although there is more
 * @param {(items: T[]) => unknown[]} [how.arrange] gives the entries to draw, if they are more than the items
 * @param {(entry: any) => Element} how.draw
 * @param {() => Element} how.whenEmpty
 * @param {(items: T[]) => void} [how.onLoad]
 * @param {() => boolean} [how.isPaused]
 * @param {Parameters<typeof keepFresh>[2]} how.when
 */
export function pager(signal, { fetch, arrange, draw, whenEmpty, onLoad, isPaused, when }) {
  const rows = h("div", "rows");
  const footer = h("div", "pager");
  const showRows = listDrawer(rows, draw);
  const nextPage = succession(signal);
  /** The cursors of the pages up to this one. @type {(string | null)[]} */
  let trail = [];
  /** @type {T[]} */
  let items = [];
  /** @type {string | null} */
  let next = null;
  let isSearching = false;
  // Counted so that the words for an empty list are drawn anew.
  let filterings = 0;

  /** @param {string} label @param {unknown} isEnabled @param {() => void} onclick */
  const button = (label, isEnabled, onclick) => h("button", { type: "button", disabled: !isEnabled, onclick }, label);

  const showFooter = drawer(footer, () => {
    if (isSearching) {
      const stop = button("Stop", true, () => (isSearching = false));
      return [h("span", { class: "searching", role: "status" }, "Searching older history…"), stop];
    }
    if (trail.length === 1 && !next) return !items.length && whenEmpty();
    return [
      muted(`Page ${trail.length}`, !items.length && ": nothing in this stretch"),
      button("Newer", trail.length > 1, () => turnTo(trail.slice(0, -1))),
      button("Older", next, () => turnTo([...trail, next])),
    ];
  });

  function show() {
    showRows(arrange?.(items) ?? items);
    showFooter([trail, Boolean(next), isSearching, !items.length, filterings]);
    onLoad?.(items);
  }

  /** @param {(string | null)[]} cursors */
  function turnTo(cursors) {
    const page = nextPage();
    const start = cursors.at(-1) ?? null;
    let isFilled = false;
    trail = cursors;

    async function search() {
      /** @type {T[]} */
      let found = [];
      let after = start;
      do {
        const stretch = await fetch(after, PAGE_SIZE - found.length);
        if (page.aborted) return;
        const isStopped = after !== start && !isSearching;
        items = found = [...found, ...stretch.items];
        next = after = stretch.next;
        isSearching = !isStopped && next !== null && found.length < PAGE_SIZE;
        show();
      } while (isSearching);
      isFilled = true;
    }

    // Only the page's first stretch is searched again; what was found beyond it stays.
    async function refresh() {
      if (isPaused?.()) return;
      const fresh = await fetch(start, PAGE_SIZE);
      if (page.aborted) return;
      if (fresh.next === null || fresh.items.length === PAGE_SIZE) ({ items, next } = fresh);
      else {
        const last = fresh.items.at(-1);
        const isBeyond = (/** @type {T} */ item) =>
          !last || (item.createdAt <= last.createdAt && !fresh.items.some(({ id }) => id === item.id));
        items = [...fresh.items, ...items.filter(isBeyond)];
      }
      show();
    }

    keepFresh(page, () => (isFilled ? refresh() : search()), when);
    rows.closest(".list-pane")?.scrollTo(0, 0);
  }

  turnTo([null]);
  return {
    element: h("div", "paged", rows, footer),
    /** Starts from the newest again, after a filter has changed. */
    restart() {
      filterings += 1;
      turnTo([null]);
    },
    /** Changes or drops the rows in hand, which show at the next refresh. @param {(items: T[]) => T[]} change */
    amend(change) {
      items = change(items);
    },
  };
}

/** For the lists whose cursor is the last id. @template {{id: string}} T @param {T[]} items @param {number} limit */
export const pageOf = (items, limit) => ({ items, next: items.length === limit ? items[limit - 1].id : null });
