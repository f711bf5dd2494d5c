// The inbox. A card is built once and left alone, so that nothing is lost from a half-typed message.

import { badge, block, card, code, diff, dollars, empty, fill, h, heading, percent, sessionLink, tile, time, toast, words } from "../dom.js";
import { get, post, state } from "../server.js";
import { local, timeline } from "../timeline.js";
import { sum } from "./spend.js";

const MOST_CARDS = 25;
/** When cards move, their buttons rest this long, so that a click meant for one cannot land on another. */
const SETTLE = 700;

/** The arguments that a diff shows. Any other is never folded away. */
const IN_DIFF = /^((file_)?path|contents?|file_text|text|edits|(old|new)(Text|_string|_str))$/;

const requests = new Map();
const cards = new Map();
const [tiles, list, note, recent] = [h("div.tiles"), h("div.stack"), h("div"), h("div")];
const page = h("div.stack",
  heading("Approvals", "Calls that wait for a person."),
  tiles, h("div.columns", h("div.stack", list, note), card("Live activity", recent)));
let settling;

function argument({ name, text, json }) {
  const isShort = text != null && text.length < 200 && !text.includes("\n");
  return [h("dt", code(name)), h("dd", isShort ? (/\s/.test(text) ? words(text) : code(text || '""')) : block(text ?? json))];
}

function approval({ call, tool, session, expires, gate, reason, targets, grants, args, diff: changes }) {
  const message = h("input", { dir: "auto", "aria-label": "Message for the agent", placeholder: "If you reject: a message for the agent" });
  const answer = (body, done) => () =>
    post(`approvals/${call}`, body()).then(() => toast(`${done} ${call}.`), (error) => toast(error.message, true));
  const approve = (remember) => answer(() => ({ answer: "approve", remember }), "Approved");
  const reject = answer(() => ({ answer: "reject", message: message.value }), "Rejected");
  const listed = h("dl", args.map(argument));
  return h("article.card.approval", { "aria-label": `Call ${call}`, tabindex: -1 },
    h("div.line", h("h2", code(tool)), badge("waiting")),
    h("div.when", sessionLink(session), code(call), h("span", "expires ", time(expires))),
    h("p.reason", h("b", `Why ${gate === "flow" ? "flow control" : "it"} asks`), words(reason)),
    changes && [h("div.values", targets.map(local)), diff(changes)],
    changes ? h("details", { open: args.some(({ name }) => !IN_DIFF.test(name)) }, h("summary", `Arguments (${args.length})`), listed) : listed,
    !changes && targets.some((target) => !JSON.stringify(args).includes(target)) &&
      h("dl", h("dt", "leads to"), h("dd", h("div.values", targets.map(code)))),
    grants.length > 0 && h("div.grants",
      h("span.muted", gate === "flow" ? "Approving lets this session reach" : "This can be remembered for"),
      grants.map(({ kind, value }) => h("span", code(value), " ", h("span.muted", "(", words(kind), ")"))),
      gate !== "flow" && h("button.link.approve", { onclick: approve("session") }, "Approve for the session"),
      h("button.link.approve", { onclick: approve("project") }, "Approve for the project")),
    h("div.actions", message, h("button", { onclick: reject }, "Reject"),
      h("button.primary.approve", { onclick: approve() }, "Approve")));
}

function drawCards(calls) {
  const gone = [...cards].filter(([call]) => !calls.includes(call));
  const hadFocus = gone.some(([, element]) => element.contains(document.activeElement));
  for (const [call, element] of gone) {
    element.remove();
    cards.delete(call);
    requests.delete(call);
  }
  const added = calls.filter((call) => !cards.has(call));
  for (const call of added) list.append(cards.set(call, approval(requests.get(call))).get(call));
  if (hadFocus) (list.firstChild ?? page.parentNode)?.focus();
  const moved = gone.length > 0 ? [...cards.keys()] : added;
  const rest = (calls, is) => calls.forEach((call) =>
    cards.get(call).querySelectorAll(".approve").forEach((button) => (button.disabled = is)));
  if (moved.length === 0) return;
  rest(moved, true);
  clearTimeout(settling);
  settling = setTimeout(() => rest([...cards.keys()], false), SETTLE);
}

export const approvals = {
  title: "Approvals",
  forget: () => (drawCards([]), requests.clear()),

  async load() {
    const calls = state.waiting.slice(0, MOST_CARDS);
    const fetched = calls.filter((call) => !requests.has(call)).map((call) =>
      get(`approvals/${call}`).then((request) => requests.set(call, request),
        (error) => error.status === 404 || Promise.reject(error)));
    const [{ records }, { days, usage }] = await Promise.all([get("records", { last: 60 }), get("spend"), ...fetched]);
    const today = sum(usage.filter(({ day }) => day === days.at(-1)));
    return { calls: calls.filter((call) => requests.has(call)), waiting: state.waiting.length, records, today };
  },

  draw({ calls, waiting, records, today }) {
    fill(tiles, tile("Waiting", waiting), tile("Disabled", state.disabled.length),
      tile("Spent today", dollars(today.usd)), tile("Input from cache", percent(today.cached, today.input)));
    drawCards(calls);
    fill(note, waiting === 0 && card(null, empty("Nothing is waiting", "A call that needs you appears here at once.")),
      waiting > MOST_CARDS && h("p.muted", `${waiting - MOST_CARDS} more wait behind these.`));
    fill(recent, records.length ? timeline(records, 8) : empty("No calls yet", "Connect an agent, or run parchin demo."));
    return page;
  },
};
