// The list of sessions, and one session's budgets, receipt and timeline.

import { badge, card, code, compact, confirm, dollars, empty, h, heading, meter, number, sessionLink, table, tile, time, toast, words } from "../dom.js";
import { get, post } from "../server.js";
import { local, pager, timeline } from "../timeline.js";

export const sessions = {
  title: "Sessions",
  load: () => get("sessions"),
  draw: (all) => h("div.stack",
    heading("Sessions", "The latest first."),
    card(null, all.length === 0 ? empty("No sessions yet", "One starts with an agent’s first call.") :
      table(["Session", "Caller", "Last seen", "#Turns", "Tool output", "#Spent"], all.map((one) => [
        sessionLink(one.session), code(one.caller), time(one.seen), number(one.turn),
        h("div.gauge", meter("Tool output", one.tokens, one.limit), h("span", `${compact(one.tokens)} of ${compact(one.limit)}`)),
        dollars(one.money.spent),
      ])))),
};

function budgets({ tokens, limit, tools, money }) {
  const output = (label, budget) => tile(label, `${compact(budget.tokens)} tokens`,
    meter("Tool output", budget.tokens, budget.limit), h("span.muted", `of ${number(budget.limit)}`));
  const held = Number(money.held) > 0 ? `, ${dollars(money.held)} held` : "";
  return [
    output("Tool output", { tokens, limit }),
    tile("Model spend", dollars(money.spent),
      money.limit && meter("Model spend", Number(money.spent), Number(money.limit), Number(money.held)),
      h("span.muted", money.limit ? `of ${dollars(money.limit)}` : "no cap here", held)),
    tools.map(([tool, budget]) => output(code(tool), budget)),
  ];
}

function receipt({ status, cause, outcomes, changes, read_back, resources, more_resources, files, sites }) {
  const uses = ({ reads, writes, refused }) => [
    writes > 0 && badge("write", `${writes} written`), reads > 0 && badge("plain", `${reads} read`),
    refused > 0 && badge("refused", `${refused} not run`),
  ];
  return h("div.stack",
    card(["Receipt so far ", badge(status)],
      h("p", cause ? words(cause) : "Every change that was attempted is known to have succeeded."),
      h("div.notes", Object.entries(outcomes).map(([outcome, count]) => badge(outcome, `${number(count)} ${outcome}`))),
      h("p.muted", `Changes: ${changes}, of which ${read_back} read back.`)),
    files?.length > 0 && card("Files changed",
      h("ul.resources", files.map(({ name, change }) => h("li", code(name), h("span.notes", badge("plain", change)))))),
    sites.length > 0 && card("Sites reached", h("ul.resources", sites.map((site) => h("li", code(site))))),
    resources.length > 0 && card("What it touched",
      h("ul.resources", resources.map((one) =>
        h("li", local(one.resource), h("span.notes", uses(one))))),
      more_resources > 0 && h("p.muted", `${number(more_resources)} more are in parchin log export.`)));
}

export const session = {
  title: "Session",
  load: ({ session, before }) =>
    Promise.all([get("session", { session }), get("records", { session, before }), get("receipt", { session })]),

  draw([summary, { records, older }, ended], parameters) {
    const extend = () => confirm({
      title: "Give this session more room?",
      body: h("p.muted", "Each spent budget gets as much again as the policy allows."),
      verb: "Extend",
      kind: "primary",
      act: () => post("extend", { session: summary.session }).then(() => toast("Extended.")),
    });
    const release = () => confirm({
      title: "Release this session?",
      body: h("p.muted", "Writes with no destination run unasked again, for its sub-agents too. "
        + "It also forgets that it has read anything secret or untrusted, and its allowance starts afresh."),
      verb: "Release",
      kind: "primary",
      act: () => post("release", { session: summary.session }).then(() => toast("Released.")),
    });
    const { planted } = summary;
    return h("div.stack",
      heading(code(summary.session), [code(summary.caller), " in ", code(summary.project), ", since ", time(summary.started)],
        h("button", { onclick: extend, "data-key": "extend" }, "Extend budget")),
      planted && card("Tightened",
        h("p", "The result of ", code(planted.tool), ` at turn ${planted.turn} held a planted instruction, `,
          "so a write that names no destination asks."),
        h("div.actions", h("button", { onclick: release, "data-key": "release" }, "Release"))),
      h("div.tiles", budgets(summary)),
      h("div.columns", card("Timeline", timeline(records), pager("session", parameters, older)), receipt(ended)));
  },
};
