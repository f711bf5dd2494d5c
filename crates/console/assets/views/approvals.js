// The inbox. A card is built once and left alone, so that nothing is lost from a half-typed message.

import { address, badge, block, card, code, costTile, diff, empty, field, h, heading, number, percent, prose, sessionLink, tile, time, toast, words } from "../dom.js";
import { choice, isFiltered, noMatch, pageOf, pager, search, sortChoice, sortRows, toolbar } from "../list.js";
import { restoreFocus } from "../redraw.js";
import { get, post, state } from "../server.js";
import { local, timeline } from "../timeline.js";
import { sum } from "./spend.js";

const PAGE = 25;
/** When cards move, their buttons rest this long, so that a click meant for one cannot land on another. */
const SETTLE = 700;
const COLUMNS = [["Asked", "place"], ["Expires", "expires"], ["Session", "session"], ["Tool", "tool"]];

/** The arguments that a diff shows. Any other is never folded away. */
const IN_DIFF = /^((file_)?path|contents?|file_text|text|edits|(old|new)(Text|_string|_str))$/;

/** What each call on the page would do, which never changes. */
let requests = new Map();
/** The cards as they last stood. */
let placed = [];
let settling;

export const forgetCards = () => (requests = new Map());

function argument({ name, text, json }) {
  const isShort = text != null && text.length < 200 && !text.includes("\n");
  return [h("dt", code(name)), h("dd", isShort ? (/\s/.test(text) ? words(text) : code(text || '""')) : block(text ?? json))];
}

function approval({ call, tool, session, expires, gate, reason, targets, grants, args, diff: changes }) {
  const message = field({ "aria-label": "Message for the agent", placeholder: "If you reject: a message for the agent", enterkeyhint: "send" });
  let isSent = false;
  const answer = (body, done) => {
    if (isSent) return;
    isSent = true;
    post(`approvals/${call}`, body).then(() => toast(done), (error) => ((isSent = false), toast(error.message, true)));
  };
  const approve = (remember) => () => answer({ answer: "approve", remember }, `Approved ${call}${remember ? ` for the ${remember}` : ""}.`);
  const reject = (event) => (event.preventDefault(), answer({ answer: "reject", message: message.value }, `Rejected ${call}.`));
  const listed = h("dl", args.map(argument));
  return h("article.card.approval", { "aria-label": `Call ${call}`, tabindex: -1, "data-id": `${call} ${new Date().toDateString()}` },
    h("div.line", h("h2", code(tool)), badge("waiting")),
    h("div.when", sessionLink(session), code(call), h("span", "expires ", time(expires))),
    h("p.reason", h("b", `Why ${gate === "flow" ? "flow control" : "it"} asks`), prose(reason)),
    changes && [h("div.values", targets.map(local)), diff(changes)],
    changes ? h("details", { open: args.some(({ name }) => !IN_DIFF.test(name)) }, h("summary", `Arguments (${args.length})`), listed) : listed,
    !changes && targets.some((target) => !JSON.stringify(args).includes(target)) &&
      h("dl", h("dt", "leads to"), h("dd", h("div.values", targets.map(code)))),
    grants.length > 0 && h("div.grants",
      h("span.muted", gate === "flow" ? "Approving lets this session reach" : "This can be remembered for"),
      grants.map(({ kind, value }) => h("span", code(value), " ", h("span.muted", "(", words(kind), ")"))),
      gate !== "flow" && h("button.link.approve", { onclick: approve("session") }, "Approve for the session"),
      h("button.link.approve", { onclick: approve("project") }, "Approve for the project")),
    h("form.actions", { onsubmit: reject }, message, h("button.reject", "Reject"),
      h("button.primary.approve", { type: "button", onclick: approve() }, "Approve")));
}

/** Fetches one page of the `waiting` calls. `name` is the parameter that says which. */
export async function loadCards(waiting, name) {
  const { rows, total } = pageOf(waiting, PAGE, null, name);
  const fetched = await Promise.all(rows.map(({ call }) => requests.get(call) ??
    get(`approvals/${call}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)))));
  requests = new Map(fetched.filter(Boolean).map((request) => [request.call, request]));
  return { calls: [...requests.keys()], total };
}

export const drawCards = ({ calls, total }, name) =>
  [h("div.stack.cards", calls.filter((call) => requests.has(call)).map((call) => approval(requests.get(call)))), pager(total, PAGE, name)];

/** Rests the buttons of the cards that are new, or in a new place. */
export function restCards() {
  const [before, now] = [placed, [...document.querySelectorAll(".approval")]];
  const rest = (cards, is) => cards.forEach((one) => one.querySelectorAll(".approve, .reject").forEach((button) => (button.disabled = is)));
  const moved = now.filter((one, at) => one !== before[at]);
  placed = now;
  if (moved.length === 0) return;
  rest(moved, true);
  clearTimeout(settling);
  settling = setTimeout(() => (rest(placed, false), restoreFocus()), SETTLE);
}

/** A menu of the values of one field among the waiting calls, each with its count. */
const among = (label, name, waiting) => choice(label, name,
  [["", "Any"], ...[...Map.groupBy(waiting, (one) => one[name])].map(([value, all]) => [value, `${value} (${all.length})`])]);

export const approvals = {
  title: "Approvals",
  drawn: restCards,

  async load({ q, session, tool }) {
    const [waiting, activity, { usage }] = await Promise.all([
      get("approvals", { q }), get("records", { last: 24, related: true }), get("spend", { from: state.today, to: state.today, limit: 1 }),
    ]);
    const chosen = waiting.map((one, place) => ({ ...one, place })).filter((one) => (!session || one.session === session) && (!tool || one.tool === tool));
    return { waiting, cards: await loadCards(sortRows(chosen, "place")), activity, today: sum(usage) };
  },

  draw: ({ waiting, cards, activity, today }) => h("div.stack",
    heading("Approvals", "Calls that wait for a person."),
    h("div.tiles.inbox", tile("Waiting", number(state.waiting.length)), tile("Disabled", state.disabled.length),
      costTile("Spent today (UTC)", today, address("spend", { period: "today" })),
      tile("Input from cache", percent(today.cached, today.input))),
    h("div.columns",
      h("div.stack",
        (state.waiting.length > 1 || isFiltered()) &&
          toolbar(search("Search waiting calls"), among("Session", "session", waiting), among("Tool", "tool", waiting), sortChoice(COLUMNS, "place")),
        drawCards(cards),
        cards.total === 0 && card(null, state.waiting.length > 0 ? noMatch() : empty("Nothing is waiting", "A call that needs you appears here at once."))),
      card(h("a", { href: address("log", {}) }, "Live activity"),
        activity.records.length ? timeline(activity, { most: 8, namesSessions: true }) : empty("No calls yet", "Connect an agent, or run parchin demo.")))),
};
