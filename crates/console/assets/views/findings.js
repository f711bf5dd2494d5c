// What screening has found. The log says where and what kind, and keeps none of the text.

import { card, code, empty, h, heading, sessionLink, table, time, words } from "../dom.js";
import { get } from "../server.js";
import { findings as badges, pager, values } from "../timeline.js";

const DONE = { drop: "removed", flag: "flagged" };

const row = ({ at, session, tool, source, findings }) => [
  time(at),
  h("div.notes", badges(findings)),
  [tool && code(tool), typeof source === "string" ? h("div", words(source)) : values(source)],
  [...new Set(findings.map(({ action }) => DONE[action] ?? "redacted"))].join(", "),
  sessionLink(session),
];

export const findings = {
  title: "Findings",
  load: ({ before }) => get("records", { findings: true, before, last: 100 }),
  draw: ({ records, older }, parameters) => h("div.stack",
    heading("Findings", "Planted instructions and secrets that were caught on their way to a model."),
    card(null,
      records.length === 0 ? empty("Nothing found", "Every result so far was clean.")
        : table(["When", "What", "Where", "It was", "Session"], records.toReversed().map(row)),
      pager("findings", parameters, older))),
};
