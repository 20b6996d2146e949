import { svg } from "./dom.js";

const PATHS = {
  approvals: "M12 3l7.5 2.8v5.7c0 4.5-3 7.7-7.5 9.5-4.5-1.8-7.5-5-7.5-9.5V5.8zM9 12l2.2 2.2L15.2 10",
  activity: "M3 12h4l3-8 4 16 3-8h4",
  servers: "M4 4h16v6.5H4zM4 13.5h16V20H4zM7.5 7.3h.5M7.5 16.8h.5",
  polls: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 4v4.5h-4.5M12 8v4.5l2.5 1.5",
  runs: "M7 4.5v15L19.5 12z",
  policy: "M4 6h2M10 6h10M4 12h2M10 12h10M4 18h2M10 18h10",
  changes: "M4 12a8 8 0 1 0 2.6-5.9L4 8.5M4 4v4.5h4.5M9 12h6M12 9v6",
  back: "M14.5 6l-6 6 6 6",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0zM15.5 15.5L20 20",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  keyboard: "M3 6h18v12H3zM7 10h.1M10.3 10h.1M13.7 10h.1M17 10h.1M8 14.5h8",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9.5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
