// The shapes that several views share. Only tsc reads this file.

/** @typedef {{name: string, role: "agent" | "approver" | "admin"}} Viewer */

/**
 * What a view is given. `signal` aborts when the person leaves it.
 * @typedef {{viewer: Viewer, signal: AbortSignal}} Visit
 */

/**
 * `open` is told the id in the address, or "".
 * @typedef {{element: HTMLElement, open?: (id: string) => void}} View
 */

/**
 * @typedef {object} Verdict
 * @property {string} decision
 * @property {string} reason
 * @property {number} risk
 * @property {string?} target
 * @property {string[]} policyCitations
 * @property {string[]} controlRefs
 * @property {string[]} incidentRefs
 */

/** @typedef {{at: string, status: string, by: string?, note: string?, detail: string?, late: boolean}} Moment */

/**
 * Lists ask for only some of these.
 * @typedef {object} Call
 * @property {string} id
 * @property {string} toolName
 * @property {string?} serverName
 * @property {string} principal
 * @property {string} door
 * @property {string?} agentRole
 * @property {string?} runId
 * @property {any} argsRedacted
 * @property {any} [args]
 * @property {Verdict} decision
 * @property {string} status
 * @property {string?} detail
 * @property {string?} result
 * @property {{kind: string, count: number}[]} masked
 * @property {string} createdAt
 * @property {string?} expiresAt
 * @property {Moment[]} timeline
 */

/** @typedef {{id: string, status: string, decision: {decision: string}}} CallNews */

export {};
