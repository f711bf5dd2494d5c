// What approvals have allowed beyond one call, and taking it back.

import { badge, card, code, confirm, empty, h, heading, sessionLink, time, toast, words } from "../dom.js";
import { chips, choice, isFiltered, noMatch, pager, search, sortChoice, sortedTable, toolbar } from "../list.js";
import { get, post } from "../server.js";

const PAGE = 50;
const COLUMNS = [["Kind", "kind"], ["Allows", "value"], ["For", "holder"], ["By", "author"], ["Since", "at", "desc"], ["#Action"]];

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
  load: ({ q, kind, scope, holder, sort, order, offset }) => get("grants", { q, kind, scope, holder, sort, order, offset, limit: PAGE }),
  draw: ({ grants, total, kinds }) => h("div.stack",
    heading("Grants", "What approvals have allowed beyond one call, for a session or a project."),
    toolbar(search("Search grants"), choice("Kind", "kind", [["", "Any"], ...kinds]),
      choice("For", "scope", [["", "Any"], ["session", "A session"], ["project", "A project"]]), sortChoice(COLUMNS, "at"), chips("holder")),
    card(null,
      grants.length > 0 ? sortedTable(COLUMNS, "at", grants.map(row))
        : isFiltered() ? noMatch() : empty("No grants", "An approval that lasts for a session or a project appears here."),
      pager(total, PAGE))),
};
