// What approvals have allowed beyond one call, and taking it back.

import { badge, card, code, confirm, empty, h, heading, sessionLink, table, time, toast, words } from "../dom.js";
import { get, post } from "../server.js";
import { pager } from "../timeline.js";

function withdraw({ id, scope, holder, kind, value }) {
  confirm({
    title: `Withdraw grant ${id}?`,
    body: [
      h("dl", h("dt", words(kind)), h("dd", code(value)), h("dt", scope), h("dd", code(holder))),
      h("p.muted", "From the next call on, what needs it asks again, unless another grant or the policy allows it."),
    ],
    verb: "Withdraw",
    act: () => post(`grants/${id}/withdraw`).then(() => toast("Withdrawn.")),
  });
}

function row(grant) {
  const { id, scope, holder, kind, value, author, at } = grant;
  const about = { "aria-label": `Withdraw grant ${id}`, "data-key": `grant ${id}`, onclick: () => withdraw(grant) };
  return [
    badge(kind),
    code(value),
    [h("span.muted", scope), " ", scope === "session" ? sessionLink(holder) : code(holder)],
    words(author),
    time(at),
    h("button.withdraw", about, "Withdraw"),
  ];
}

export const grants = {
  title: "Grants",
  load: ({ before }) => get("grants", { before }),
  draw: ({ grants, older }, parameters) => h("div.stack",
    heading("Grants", "What approvals have allowed beyond one call, for a session or a project."),
    card(null,
      grants.length > 0 ? table(["Kind", "Allows", "For", "By", "Since", "#Action"], grants.map(row))
        : empty(parameters.before ? "No older grants" : "No grants", "An approval that lasts for a session or a project appears here."),
      pager("grants", parameters, older))),
};
