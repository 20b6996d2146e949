// Decisions over time, as stacked bars.

import { ask } from "./api.js";
import { drawer, fill, h, svg } from "./dom.js";
import { clock } from "./format.js";
import { keepFresh, succession } from "./live.js";
import { menu, muted } from "./widgets.js";

/** @typedef {{at: string, allowed: number, held: number, blocked: number}} Bucket */

const BUCKETS = 60;
const HEIGHT = 100;
const SERIES = /** @type {const} */ ([
  ["allowed", "good"],
  ["held", "warn"],
  ["blocked", "bad"],
]);
const QUERY = `query($minutes: Int!) {
  decisionCounts(minutes: $minutes, buckets: ${BUCKETS}) { at allowed held blocked } }`;

/** @param {Bucket} bucket */
const total = (bucket) => bucket.allowed + bucket.held + bucket.blocked;

/** @param {Bucket[]} buckets @param {(since: number, until: number) => void} onPick */
function plot(buckets, onPick) {
  const peak = Math.max(1, ...buckets.map(total));
  const width = Date.parse(buckets[1].at) - Date.parse(buckets[0].at);
  const columns = buckets.map((bucket, x) => {
    let y = HEIGHT;
    const bars = SERIES.filter(([name]) => bucket[name]).map(([name, tone]) => {
      // One blocked call among thousands must still show.
      const height = Math.max(2, (bucket[name] / peak) * (HEIGHT - 4));
      y -= height;
      return svg("rect", { class: tone, x: x + 0.14, width: 0.72, y, height });
    });
    const counts = SERIES.map(([name]) => `${bucket[name].toLocaleString()} ${name}`).join(", ");
    const since = Date.parse(bucket.at);
    return svg(
      "g",
      { onclick: () => onPick(since, since + width) },
      svg("title", {}, `${clock(since, false)}: ${counts}`),
      svg("rect", { class: "column", x, width: 1, y: 0, height: HEIGHT }),
      bars,
    );
  });
  const frame = { viewBox: `0 0 ${buckets.length} ${HEIGHT}`, preserveAspectRatio: "none" };
  const ticks = [0, 1, 2].map((third) => muted(clock(buckets[Math.floor((third * buckets.length) / 3)].at, false)));
  return [
    h("span", "peak muted", peak.toLocaleString()),
    svg("svg", { ...frame, role: "img", "aria-label": "Decisions over time" }, columns),
    h("div", "ticks", ticks, muted("now")),
  ];
}

/** @param {AbortSignal} signal @param {(since: number, until: number) => void} onPick told of a click on a bar */
export function decisionChart(signal, onPick) {
  const span = menu("Span of the chart", [
    ["60", "1 hour"],
    ["360", "6 hours"],
    ["1440", "24 hours"],
    ["10080", "7 days"],
  ]);
  const [legend, figure] = [h("div", "legend"), h("div", "plot")];
  const show = drawer(figure, (/** @type {Bucket[]} */ buckets) => {
    const sums = SERIES.map(([name, tone]) => {
      const sum = buckets.reduce((sum, bucket) => sum + bucket[name], 0);
      return h("span", tone, h("strong", "", sum.toLocaleString()), ` ${name}`);
    });
    fill(legend, sums);
    return plot(buckets, onPick);
  });
  const nextSpan = succession(signal);
  function follow() {
    const [shown, minutes] = [nextSpan(), Number(span.value)];
    async function load() {
      const { decisionCounts } = await ask(QUERY, { minutes });
      if (!shown.aborted) show(decisionCounts);
    }
    keepFresh(shown, load, minutes === 60 ? { on: () => true } : { everyMs: 30_000 });
  }
  span.addEventListener("change", follow);
  follow();
  return h("section", "chart", h("header", "", legend, span), figure);
}
