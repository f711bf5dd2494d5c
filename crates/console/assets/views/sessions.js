// The list of sessions, and one session's waiting calls, budgets, receipt and timeline.

import { address, badge, card, code, compact, confirm, cost, costTile, count, dollars, empty, h, heading, meter, number, prose, sessionLink, tile, time, toast } from "../dom.js";
import { choice, instants, isFiltered, link, noMatch, pageOf, pager, search, sortChoice, sortedTable, toolbar } from "../list.js";
import { get, post } from "../server.js";
import { local } from "../timeline.js";
import { drawCards, loadCards, restCards } from "./approvals.js";
import { drawLog, loadLog } from "./log.js";

const PAGE = 50;
const TOUCHED_PAGE = 15;
const COLUMNS = [["Session", "name"], ["Caller", "caller"], ["Last seen", "seen", "desc"], ["#Turns", "turns", "desc"], ["Tool output", "tokens", "desc"], ["#Spent", "usd", "desc"]];
const REMEDIES = {
  daily: "Extending does not lift it. Wait for midnight UTC, or raise that limit in the policy.",
  run: "Extending does not lift it. Start the run again with a higher --max-usd.",
  session: "Extending does not lift it: the request has no price, or cannot be metered.",
};

const blocker = ({ rule, tool }) => (tool ? ["the budget of ", code(tool)] : code(rule));

/** The reading budget that is nearest its end, which may be one tool's. A sub-agent has its parent's. */
function gauge(one) {
  const { tools, ...whole } = one.parent ?? one;
  const share = ([, { tokens, limit }]) => (limit ? tokens / limit : 1);
  const [tool, { tokens, limit }] = [[null, whole], ...tools].reduce((most, next) => (share(next) > share(most) ? next : most));
  return h("div.gauge", meter("Tool output", tokens, limit), h("span", `${compact(tokens)} of ${compact(limit)}`),
    tool && h("div", "for ", code(tool)), one.parent && h("div", "its parent’s"));
}

const row = (one) => [
  [sessionLink(one.session), h("div.notes",
    one.waiting > 0 && badge("waiting", `${number(one.waiting)} waiting`), one.planted && badge("tightened"),
    one.blocks.map((block) => h("span", badge("blocked"), " by ", blocker(block))))],
  code(one.caller), time(one.seen), number(one.turn), gauge(one), one.usage.requests > 0 ? cost(one.usage) : "–",
];

export const sessions = {
  title: "Sessions",

  async load({ q, caller, project, state, sort, order, offset, period }) {
    const filter = { q, caller, project, state, since: instants({ period }).since };
    const [rows, counted] = await Promise.all([get("sessions", { ...filter, sort, order, offset, limit: PAGE }), get("sessions/count", filter)]);
    return { rows, ...counted };
  },

  draw: ({ rows, total, callers, projects }) => h("div.stack",
    heading("Sessions", isFiltered() ? `${count(total, "session")} found.` : `${count(total, "session")}.`),
    toolbar(search("Search sessions"),
      choice("State", "state", [["", "Any"], ["waiting", "Waiting"], ["blocked", "Blocked"]]),
      choice("Active", "period", [["", "Any time"], ["today", "Today"], ["7", "Last 7 days"], ["30", "Last 30 days"]]),
      (callers.length > 1 || isFiltered("caller")) && choice("Caller", "caller", [["", "Any"], ...callers]),
      (projects.length > 1 || isFiltered("project")) && choice("Project", "project", [["", "Any"], ...projects]),
      sortChoice(COLUMNS, "seen")),
    card(null,
      rows.length > 0 ? sortedTable(COLUMNS, "seen", rows.map(row))
        : isFiltered() ? noMatch() : empty("No sessions", "One starts with an agent’s first call."),
      pager(total, PAGE))),
};

function budgets(summary) {
  const { session, parent, payer, money, usage } = summary;
  const { tools, ...whole } = parent ?? summary;
  const output = (label, budget) => tile(label, `${compact(budget.tokens)} token${budget.tokens === 1 ? "" : "s"}`,
    meter("Tool output", budget.tokens, budget.limit),
    h("span.muted", `of ${number(budget.limit)}`, parent && [", shared with ", sessionLink(parent.session)]));
  const held = Number(money.held) > 0 ? `, ${dollars(money.held)} held` : "";
  return [
    output("Tool output", whole),
    costTile("Model spend", usage, address("spend", { session }),
      money.limit && meter("Model spend", Number(money.spent), Number(money.limit), Number(money.held)),
      h("span.muted", money.limit ? `${dollars(money.spent)} of its cap of ${dollars(money.limit)}` : "no cap on the session", held,
        payer && [", shared with ", sessionLink(payer)])),
    tools.map(([tool, budget]) => output(code(tool), budget)),
  ];
}

/** One of a receipt's lists, with its own search and pages. */
function listed(title, name, all, text, item, more) {
  const { rows, total } = pageOf(all, TOUCHED_PAGE, (one) => [text(one)], `${name}-offset`, name);
  return all.length > 0 && card(title,
    (all.length > TOUCHED_PAGE || total < all.length) && toolbar(search(`Search ${name}`, name)),
    h("ul.resources", rows.map((one) => h("li", item(one)))), pager(total, TOUCHED_PAGE, `${name}-offset`),
    more > 0 && h("p.muted", `${number(more)} more are in `, code("parchin log receipt --json"), "."));
}

function receipt({ status, under_way: underWay, cause, outcomes, changes, read_back: readBack }) {
  const hasCalls = Object.keys(outcomes).length > 0;
  const onclick = () => document.querySelector("#timeline").scrollIntoView();
  const toCalls = ([outcome, calls]) =>
    h("a", { href: link({ show: outcome, q: null, period: null, from: null, to: null }), "data-key": `outcome ${outcome}`, onclick },
      badge(outcome, `${number(calls)} ${outcome}`));
  return h("section.card.receipt",
    h("h2", "Receipt so far ", badge(underWay ?? (hasCalls || status !== "interrupted" ? status : "no calls"))),
    h("p", cause ? prose(cause) : "Every change that was attempted is known to have succeeded."),
    h("div.notes", Object.entries(outcomes).map(toCalls), h("span", `${count(changes, "change")}, of which ${number(readBack)} read back`)));
}

function touched({ resources, more_resources, files, more_files, sites }) {
  const uses = ({ reads, writes, refused }) => [
    writes > 0 && badge("write", `${writes} written`), reads > 0 && badge("plain", `${reads} read`),
    refused > 0 && badge("refused", `${refused} not run`),
  ];
  return h("div.stack",
    listed("Files changed", "files", files ?? [], ({ name }) => name, ({ name, change }) => [code(name), h("span.notes", badge("plain", change))], more_files),
    listed("Sites reached", "sites", sites, String, code),
    listed("What it touched", "resources", resources, ({ resource }) => resource, (one) => [local(one.resource), h("span.notes", uses(one))], more_resources));
}

function extend({ session, parent, blocks }) {
  const [lifted, staying] = [true, false].map((is) => blocks.filter(({ extendable }) => extendable === is));
  const stays = staying.map((block) => h("p.reason", h("b", "Stopped by ", blocker(block)), REMEDIES[block.rule.split(".")[0]]));
  if (lifted.length === 0 && staying.length > 0) return confirm({ title: "Extending would not help", body: stays });
  confirm({
    title: "Give this session more room?",
    body: [
      h("p", lifted.length > 0 ? ["As much again as the policy allows goes to ", lifted.map((block, at) => [at > 0 && " and ", blocker(block)]), "."]
        : "No budget is spent. It may read as much tool output again as the policy allows."),
      parent && h("p.muted", "It reads on the budgets of ", code(parent.session), ", so those are the ones that grow."),
      stays,
    ],
    verb: "Extend",
    kind: "primary",
    act: () => post("extend", { session }).then(() => toast(staying.length > 0 ? `Extended, but \`${staying[0].rule}\` still stops its model requests.` : "Extended.")),
  });
}

const release = ({ session }) => confirm({
  title: "Release this session?",
  body: h("p.muted", "Writes with no destination run unasked again, for its sub-agents too. "
    + "It also forgets that it has read anything secret or untrusted, and its allowance starts afresh."),
  verb: "Release",
  kind: "primary",
  act: () => post("release", { session }).then(() => toast("Released.")),
});

export const session = {
  title: "Session",
  drawn: restCards,

  async load(parameters) {
    const { session } = parameters;
    const [summary, page, ended, waiting] =
      await Promise.all([get("session", { session }), loadLog(parameters), get("receipt", { session }), get("approvals")]);
    const cards = await loadCards(waiting.filter((one) => [one.session, one.parent].includes(session)), "waiting-offset");
    return { summary, page, ended, cards };
  },

  draw({ summary, page, ended, cards }, parameters) {
    const { session, caller, project, started, blocks, planted } = summary;
    return h("div.stack",
      heading(code(session), [code(caller), " in ", code(project), ", since ", time(started), " · ",
        h("a", { href: address("findings", { session }) }, count(ended.findings, "finding")), " · ",
        h("a", { href: address("grants", { holder: summary.parent?.session ?? session }) }, "its grants")],
      h("button", { onclick: () => extend(summary), "data-key": "extend" }, "Extend budget")),
      blocks.map((block) => h("div.banner.bad",
        h("span", h("b", "Blocked"), " by ", blocker(block), ". ", block.extendable ? "Extending lifts it." : REMEDIES[block.rule.split(".")[0]]))),
      planted && card("Tightened",
        h("p", "The result of ", code(planted.tool), ` at turn ${planted.turn} held a planted instruction, `,
          "so a write that names no destination asks."),
        h("div.actions", h("button", { onclick: () => release(summary), "data-key": "release" }, "Release"))),
      h("div.tiles", budgets(summary), receipt(ended)),
      h("div.columns",
        h("div.stack", cards.total > 0 && h("h2", `${count(cards.total, "call")} waiting`), drawCards(cards, "waiting-offset"),
          h("section.card", { id: "timeline" }, h("h2", "Timeline"), drawLog(page, parameters, false))),
        touched(ended)));
  },
};
