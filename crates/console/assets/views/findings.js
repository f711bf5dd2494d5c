// What screening has found: in which document, by which rule, where, and for a while what it said.

import { badge, block, card, code, confirm, count, direction, empty, h, heading, number, sessionLink, spelled, time, toast, words } from "../dom.js";
import { chips, choice, instants, isFiltered, logPager, noMatch, orderChoice, periodChoice, readLog, search, toolbar } from "../list.js";
import { post } from "../server.js";
import { local } from "../timeline.js";
import { prunedNote } from "./log.js";

const PAGE = 20;
const DONE = { drop: "Removed", flag: "Passed on with a warning" };
const KINDS = [["", "Everything"], ["injection", "Planted instructions"], ["drop", "Removed"], ["flag", "Only warned of"], ["secret", "Secrets"]];

async function excuse(seq, place) {
  const { lines, project, file, updates_file: updatesFile } = await post("findings/excuse", { seq, place, dry_run: true });
  const narrow = h("p.muted", "Only these very words are excused, from these rules, in any document of ", code(project), ".");
  if (!file) {
    const advice = h("p", "This text was not screened under an applied policy. Add these lines to your policy file, then run ", code("parchin policy apply"), " or restart what names the file.");
    return confirm({ title: "To excuse this sentence", body: [advice, block(lines), narrow] });
  }
  confirm({
    title: "Excuse this sentence?",
    body: [
      block(lines), narrow,
      h("p.muted", "This applies a new version of the policy, which a rollback takes back. ",
        updatesFile ? [code(file), " gets the same lines."] : [code(file), " is not the policy in force, so add the lines to it too, or its next apply drops them."]),
    ],
    verb: "Excuse",
    act: () => post("findings/excuse", { seq, place }).then((done) =>
      toast(done.updates_file ? "Excused." : "Excused. The policy’s file was left as it is.")),
  });
}

const pairs = (members) => Object.entries(members).map(([name, value]) =>
  h("span", h("span.muted", words(name), " "), [value].flat().slice(0, 3).map((one) => [local(String(one)), " "])));

/** Each rule among `findings` once. */
const rules = (findings) => h("div.notes", [...new Map(findings.map((one) => [one.rule, one])).values()].map(({ kind, family, rule }) =>
  h("span", badge(kind, kind === "secret" ? "secret" : family.replaceAll("_", " ")), " ", code(rule))));

/** The strongest thing that was done about `findings`. */
const done = (findings) => h("b", DONE[Object.keys(DONE).find((action) => findings.some((one) => one.action === action))] ?? "Redacted");

function quote({ before, text, after }) {
  const lines = (part) => part.split(/\r?\n/).map((line, at) => [at > 0 && "\n", spelled(line)]);
  return h("blockquote.passage", { dir: direction(text) }, lines(before), h("mark", lines(text)), lines(after));
}

function place({ seq, findings }, { places, passages, excused }, at) {
  const [{ field, item, line, rules: named }, passage] = [places[at], passages[at]];
  const own = findings.filter(({ kind, rule }) => (named.length > 0 ? named.includes(rule) : kind === "secret"));
  const onclick = () => excuse(seq, at).catch((error) => toast(error.message, true));
  return h("div.place",
    h("div.line.wraps",
      h("p", done(own), line && ` at line ${number(line)}`, field && [" of ", code(field)], pairs(item).map((pair) => [" · ", pair])),
      passage && (excused[at] ? badge("excused") : h("button", { onclick, "data-key": `excuse ${seq} ${at}` }, "Excuse"))),
    rules(own),
    passage ? quote(passage) : named.length > 0 && h("p.muted", "The passage is not kept any more."));
}

function entry(record, { related, notes: all }) {
  const { seq, at, session, call, tool, source, findings } = record;
  const notes = all.find((one) => one.seq === seq);
  const decision = call && related.find((one) => one.call === call && one.kind === "decision");
  const { sandbox: _, ...document } = { ...notes?.document, ...decision?.args, ...(typeof source === "object" && source) };
  const spans = findings.filter(({ span }) => span).slice(0, 3).map(({ span }) => h("span", `bytes ${number(span.start)} to ${number(span.end)}`));
  return h("article.card.finding", { "aria-label": `Finding ${seq}`, tabindex: -1 },
    h("h2.document", tool && code(tool), typeof source === "string" && source !== tool && words(source), pairs(document)),
    h("div.when", time(at), sessionLink(session), call && code(call), h("span", count(findings.length, "finding")),
      notes?.expires && h("span", "passage kept until ", time(notes.expires))),
    notes ? notes.places.map((_, at) => place(record, notes, at)) : h("div.place", h("p", done(findings), spans.map((span) => [" · ", span])), rules(findings)));
}

export const findings = {
  title: "Findings",
  // A passage expires without a word in the log.
  period: 60000,

  load(parameters) {
    const { session, call, tool, show, q } = parameters;
    return readLog("findings", { session, call, tool, show, q, ...instants(parameters) }, parameters, PAGE);
  },

  draw: (page, { order }) => h("div.stack",
    heading("Findings", "Planted instructions and secrets that were caught on their way to a model."),
    toolbar(search("Search documents, rules and passages"), choice("Show", "show", KINDS), periodChoice(), orderChoice(), chips("session", "call", "tool")),
    page.records.length === 0 && card(null, isFiltered() ? noMatch() : empty("No findings in the log", "What screening finds in a tool’s result appears here.")),
    page.records.toSorted((a, b) => (order === "asc" ? a.seq - b.seq : b.seq - a.seq)).map((record) => entry(record, page)),
    !page.next && prunedNote(),
    logPager(page)),
};
