// The whole log, searchable. A session's page shows its own part of it in the same way.

import { card, empty, h, heading, time } from "../dom.js";
import { chips, choice, instants, isFiltered, logPager, noMatch, orderChoice, periodChoice, readLog, search, toolbar } from "../list.js";
import { state } from "../server.js";
import { timeline } from "../timeline.js";

const PAGE = 60;
/** What the menu offers, each with its filter. */
const SHOWN = {
  denied: ["Denials", { verdict: "deny" }],
  asked: ["Questions", { verdict: "ask" }],
  answers: ["Answers", { kind: "approval" }],
  findings: ["Findings", { findings: true }],
  models: ["Model requests", { kind: "model" }],
};
/** Only a session's receipt knows how each call ended. */
const OUTCOMES = ["succeeded", "failed", "refused", "interrupted", "unknown", "waiting", "running"];

export function loadLog(parameters) {
  const { session, call, tool, kind, q, show } = parameters;
  const chosen = session && OUTCOMES.includes(show) ? { outcome: show } : SHOWN[show]?.[1];
  return readLog("records", { session, call, tool, kind, q, ...instants(parameters), ...chosen, related: true }, parameters, PAGE);
}

/** Says that the log no longer has everything. */
export const prunedNote = () => state.kept_since && h("p.muted", "Records from before ", time(state.kept_since), " have been pruned.");

export function drawLog(page, { session, order }, namesSessions) {
  const outcomes = session ? OUTCOMES.map((outcome) => [outcome, `Calls: ${outcome}`]) : [];
  return [
    toolbar(search("Search the log"),
      choice("Show", "show", [["", "Everything"], ...Object.entries(SHOWN).map(([name, [text]]) => [name, text]), ...outcomes]),
      periodChoice(), orderChoice(), chips("call", "tool", "kind", namesSessions && "session")),
    page.records.length > 0 ? timeline(page, { isOldestFirst: order === "asc", namesSessions })
      : isFiltered("q", "show", "period", "call", "tool", "kind") ? noMatch() : empty("No records", "The log has none."),
    !page.next && prunedNote(),
    logPager(page),
  ];
}

export const log = {
  title: "Log",
  load: loadLog,
  draw: (page, parameters) => h("div.stack",
    heading("Log", "Every call, model request and change, in all sessions."),
    card(null, drawLog(page, parameters, true))),
};
