// The log as a list of calls, each with its way through the gates and its end.

import { address, badge, code, compact, dollars, h, number, sessionLink, time, tone, words } from "./dom.js";
import { describe, state } from "./server.js";

const VERDICTS = { allow: "allowed", ask: "asked", deny: "denied" };

/** The records of each call together, the latest call first. */
function grouped(records) {
  const groups = new Map();
  for (const record of records) {
    const key = record.call ?? record.seq;
    groups.set(key, [...(groups.get(key) ?? []), record]);
  }
  return [...groups.values()].reverse();
}

/** One mark for each gate, up to the one that stopped the call. */
function gates({ gate, verdict }) {
  const stop = gate ? state.gates.indexOf(gate) : state.gates.length;
  const label = gate ? `${VERDICTS[verdict]} at the ${gate} gate` : "passed every gate";
  return h("span.gates", { role: "img", "aria-label": label }, state.gates.map((name, at) =>
    h(`i.${at < stop ? "good" : at === stop ? tone(verdict) : ""}`, { title: name })));
}

export const finding = ({ kind, family, rule }) => badge(kind, `${kind}: ${family ?? rule}`);

export function findings(list = []) {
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

function call(records, isBrief) {
  const last = (kind) => records.findLast((record) => record.kind === kind);
  const [decision, answer, result, check] = ["decision", "approval", "result", "verify"].map(last);
  const ran = decision?.verdict === "allow";
  const outcome = check?.verified === false ? "failed" : result?.outcome;
  const word = outcome ?? (last("observed") && "observed") ?? (ran ? "allowed" : (answer?.answer ?? VERDICTS[decision?.verdict] ?? "seen"));
  const stopped = records.find((record) => record.gate);
  const notes = [
    !isBrief && answer && h("span", `${answer.answer} by `, words(answer.approver)),
    !isBrief && result?.tokens != null && h("span", `${number(result.tokens)} tokens${result.truncated ? ", cut" : ""}`),
    check && badge(check.verified ? "verified" : "unverified"),
    (check?.cause ?? result?.cause) && h("span", words(check?.cause ?? result.cause)),
    findings(result?.findings),
  ];
  const why = stopped && (isBrief ? stopped.reason.split(". ")[0] : stopped.reason);
  return {
    word,
    title: code(records[0].tool),
    aside: decision && gates(decision),
    body: [
      values(decision?.args),
      stopped && h("p.why", h("b", words(stopped.gate), ":"), " ", words(why),
        !isBrief && stopped.rule && [" ", h("span.muted", "(", code(stopped.rule), ")")]),
      notes.flat().some(Boolean) && h("div.notes", notes),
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
  if (kind === "finding") return { word: kind, title: words(record.source), body: h("div.notes", findings(record.findings)) };
  const pairs = Object.entries(details).map(([key, value]) =>
    h("span", words(key), " ", code(typeof value === "string" ? value : JSON.stringify(value))));
  return { word: kind, title: [tool && code(tool), by], body: h("div.notes", pairs) };
}

/** A brief timeline shows `most` entries of any session. */
export function timeline(records, most) {
  return h("ol.timeline", grouped(records).slice(0, most).map((group) => {
    const [first] = group;
    const isCall = ["decision", "seen", "approval", "result", "verify"].includes(first.kind);
    const entry = isCall ? call(group, Boolean(most)) : first.kind === "model" ? model(first) : other(first);
    return h(`li.${tone(entry.word)}`,
      h("div.line", h("span.title", entry.title), entry.aside, badge(entry.word)),
      entry.body,
      h("div.when", time(first.at), most ? sessionLink(first.session) : first.call && code(first.call)));
  }));
}

/** Links to the pages of records around this one. */
export function pager(page, parameters, older) {
  const { before, ...first } = parameters;
  return h("div.actions",
    before && h("a.button", { href: address(page, first) }, "Latest"),
    older && h("a.button", { href: address(page, { ...first, before: older }), "data-key": "older" }, "Older"));
}
