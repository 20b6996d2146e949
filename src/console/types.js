// The shapes that several views share. Only tsc reads this file.

/** @typedef {{name: string, role: "agent" | "viewer" | "approver" | "admin"}} Viewer */

/**
 * What a view is given. `signal` aborts when the person leaves it.
 * @typedef {{viewer: Viewer, signal: AbortSignal}} Visit
 */

/**
 * `open` is told the id in the address, or "", and what follows its `?`.
 * @typedef {{element: HTMLElement, open?: (id: string, query: URLSearchParams) => void}} View
 */

/**
 * @typedef {object} Verdict
 * @property {string} decision
 * @property {string} reason
 * @property {number} risk
 * @property {string?} target
 * @property {string[]} approvers
 * @property {number} quorum
 * @property {string?} ruleKey
 * @property {string[]} policyCitations
 * @property {string[]} controlRefs
 * @property {string[]} incidentRefs
 */

/** @typedef {{at: string, status: string, by: string?, label: string?, note: string?, detail: string?, late: boolean}} Moment */

/**
 * Lists ask for only some of these.
 * @typedef {object} Call
 * @property {string} id
 * @property {string} toolName
 * @property {string?} serverName
 * @property {string} principal
 * @property {string?} client
 * @property {string?} session
 * @property {string} door
 * @property {string?} agentRole
 * @property {string?} runId
 * @property {any} argsRedacted
 * @property {string?} reviewer
 * @property {string[]} approvals
 * @property {string?} grantId
 * @property {Verdict} decision
 * @property {string} status
 * @property {string?} detail
 * @property {string?} result
 * @property {{kind: string, count: number}[]} masked
 * @property {{labels: string[], sources: LabelSource[]}?} context
 * @property {string} createdAt
 * @property {string?} expiresAt
 * @property {Moment[]} timeline
 */

/** @typedef {{paths: string[], hosts: string[], commands: string[], sql: string[], summary: string}} Scope */

/**
 * @typedef {object} Preview
 * @property {{path: string, diff: string, note: string}[]} diffs
 * @property {{kind: string, argument: string, text: string, decides: boolean}[]} targets
 * @property {string?} refusal
 * @property {boolean} mayDeny
 * @property {number} maxGrantSeconds
 * @property {Scope?} grantScope
 */

/**
 * What only an approver sees of a held call.
 * @typedef {{args: any, preview: Preview?}} Exact
 */

/** @typedef {{id: string, status: string, decision: {decision: string}}} CallNews */

export {};

/** @typedef {{label: string, toolName: string, toolCallId: string, at: string}} LabelSource */
