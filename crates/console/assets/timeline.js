// The log as a list of calls, each with its way through the gates and its end.

import { address, badge, code, compact, count, dollars, h, number, prose, sessionLink, time, tone, words } from "./dom.js";
import { describe, state } from "./server.js";

const VERDICTS = { allow: "allowed", ask: "asked", deny: "denied" };

const OF_A_CALL = ["decision", "seen", "approval", "result", "verify"];
const SESSION_CHANGES = { extend: "Budget extended", reset: "Budgets reset", release: "Released" };

/** The records of each call together, the earliest call first. */
function grouped({ records, related }) {
  const all = [...related, ...records].sort((a, b) => a.seq - b.seq);
  return [...Map.groupBy(all, (record) => record.call ?? record.seq).values()];
}

/** One mark for each gate, up to the one that stopped the call. */
function gates({ gate, verdict }) {
  const stop = gate ? state.gates.indexOf(gate) : state.gates.length;
  const label = gate ? `${VERDICTS[verdict]} at the ${gate} gate` : "passed every gate";
  return h("span.gates", { role: "img", "aria-label": label }, state.gates.map((name, at) =>
    h(`i.${at < stop ? "good" : at === stop ? tone(verdict) : ""}`, { title: name })));
}

const finding = ({ kind, family, rule }) => badge(kind, `${kind}: ${family ?? rule}`);

function findings(list = []) {
  const kinds = new Map(list.map((found) => [`${found.kind} ${found.family ?? found.rule}`, found]));
  return [...kinds.values()].map(finding);
}

/** A path, from the project's folder if it is in there. */
export const local = (path) => code(path.startsWith(`${state.project}/`) ? path.slice(state.project.length + 1) : path);

export function values(args) {
  const all = Object.values(args ?? {}).flat();
  const shown = all.slice(0, 3).map((value) => local(String(value)));
  return all.length > 0 && h("div.values", shown, all.length > 3 && `and ${all.length - 3} more`);
}

/** A call in one word. A question that nobody answered, and that waits no longer, has lapsed. */
function standing(decision, answer) {
  if (decision?.verdict === "allow") return "allowed";
  if (answer) return answer.answer;
  if (decision?.verdict !== "ask") return VERDICTS[decision?.verdict] ?? "seen";
  return state.waiting.includes(decision.call) || decision.seq > state.head ? "waiting" : "lapsed";
}

/** Who answered, how far the answer reaches, and what the agent was told. */
function answered({ answer, approver, message }, grants) {
  const scope = ["project", "session"].find((scope) => grants.some((grant) => grant.scope === scope));
  const granted = [...new Set(grants.map(({ granted }) => granted.value))];
  return h("span", answer, answer === "approved" && (scope ? ` for the ${scope}` : " once"), " by ", words(approver),
    granted.map((value, at) => [at ? ", " : ": ", code(value)]), message && [": “", words(message), "”"]);
}

function call(records, isBrief) {
  const last = (kind) => records.findLast((record) => record.kind === kind);
  const [decision, answer, result, check] = ["decision", "approval", "result", "verify"].map(last);
  const outcome = check?.verified === false ? "failed" : result?.outcome;
  const word = outcome ?? (last("observed") && "observed") ?? standing(decision, answer);
  const stopped = records.find((record) => record.gate);
  const found = records.flatMap((record) => record.findings ?? []);
  const notes = [
    answer && answered(answer, records.filter(({ kind, action }) => kind === "grant" && action === "give")),
    word === "lapsed" && h("span", "nobody answered, so it did not run"),
    !isBrief && result?.tokens != null && h("span", `${count(result.tokens, "token")}${result.truncated ? ", cut" : ""}`),
    check && badge(check.verified ? "verified" : "unverified"),
    (check?.cause ?? result?.cause) && prose(check?.cause ?? result.cause),
    found.length > 0 && h("a.notes", { href: address("findings", { call: records[0].call }) }, findings(found)),
  ];
  const why = stopped && (isBrief ? stopped.reason.split(". ")[0] : stopped.reason);
  return {
    word,
    title: code(records[0].tool),
    aside: decision && gates(decision),
    body: [
      values(decision?.args),
      stopped && h("p.why", h("b", words(stopped.gate), ":"), " ", prose(why),
        !isBrief && stopped.rule && [" ", h("span.muted", "(", code(stopped.rule), ")")]),
      notes.some(Boolean) && h("div.notes", notes),
    ],
  };
}

function model({ verdict, model: name, api, usd, usage, gate, rule, error, basis }) {
  const cached = usage.cache_read ?? 0;
  const input = (usage.input ?? 0) + cached + (usage.cache_write ?? 0) + (usage.cache_write_long ?? 0);
  const cost = usd == null ? "unpriced" : `${basis === "exact" ? "" : "about "}${dollars(usd)}`;
  const used = `${cost} · ${compact(input)} in, ${compact(cached)} cached · ${compact(usage.output ?? 0)} out`;
  return {
    word: verdict === "deny" ? "denied" : error ? "failed" : "model",
    title: code(name || api),
    body: gate ? h("p.why", h("b", words(gate)), " ", code(rule)) : h("div.notes", words(error ?? used)),
  };
}

function other(record) {
  const { seq, at, kind, session, call: _, tool, author, ...details } = record;
  const by = author && [" by ", words(author)];
  if (kind === "switch") {
    return { word: `${record.action}d`, title: [describe(record), by], body: record.reason && h("p.why", words(record.reason)) };
  }
  if (kind === "policy") return { word: kind, title: [code(record.policy), record.restores ? " restored" : " applied", by] };
  if (kind === "token") return { word: kind, title: [words(record.action), " for ", code(record.caller), by] };
  if (kind === "finding") {
    return { word: kind, title: words(record.source), body: h("a.notes", { href: address("findings", { session }) }, findings(record.findings)) };
  }
  if (kind === "session" && SESSION_CHANGES[record.action]) {
    const limit = record.limit != null && h("div.notes", `It may read ${count(record.limit, "token")} of tool output.`);
    return { word: kind, title: [SESSION_CHANGES[record.action], by], body: limit };
  }
  if (kind === "grant") {
    const title = [record.action === "give" ? "Granted " : "Withdrew ", code(record.granted.value), by];
    return { word: kind, title, body: h("div.notes", h("span", `for the ${record.scope} `, code(record.holder))) };
  }
  if (kind === "prune") return { word: kind, title: [`Records up to ${number(parseInt(record.through))} pruned`, by] };
  if (kind === "run") {
    return { word: kind, title: record.signal ? `The agent was stopped by signal ${record.signal}` : `The agent exited with status ${record.status}` };
  }
  const pairs = Object.entries(details).map(([key, value]) =>
    h("span", words(key.replaceAll("_", " ")), ": ", code(typeof value === "string" ? value : JSON.stringify(value))));
  return { word: kind, title: [tool ? code(tool) : words(kind), by], body: h("div.notes", pairs) };
}

/** A page of the log. With `most`, it is brief and has only so many entries. */
export function timeline(page, { most, isOldestFirst, namesSessions } = {}) {
  const groups = isOldestFirst ? grouped(page) : grouped(page).reverse();
  return h("ol.timeline", groups.slice(0, most).map((group) => {
    const [first] = group;
    const entry = OF_A_CALL.includes(first.kind) ? call(group, Boolean(most)) : first.kind === "model" ? model(first) : other(first);
    return h(`li.${tone(entry.word)}`,
      h("div.line", h("span.title", entry.title), entry.aside, badge(entry.word)),
      entry.body,
      h("div.when", time(first.at), namesSessions && sessionLink(first.session), !most && first.call && code(first.call)));
  }));
}
