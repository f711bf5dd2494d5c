// What agents have changed in a project, step by step, and taking it back.

import { address, badge, card, code, confirm, diff, empty, h, heading, number, prose, time, toast, words } from "../dom.js";
import { choice, isFiltered, noMatch, orderChoice, pager, search, toolbar } from "../list.js";
import { get, post, state } from "../server.js";

/** The button that overrides a stop rests this long, so that a double click on the first cannot reach it. */
const SETTLE = 700;
const PAGE = 30;
const MOST_NAMED = 200;
const STATES = { "partly-undone": "partly undone", undoing: "undo" };
const IN_EFFECT = ["applied", "partly-undone", "unfinished", "undoing", "damaged"];
const CONSENTS = {
  doubts: { verb: "None of it is mine: take it back", advice: "Keep any file that holds work of your own." },
  force: { verb: "Overwrite and go on", advice: "Going on overwrites later changes, and leaves what has no copy as it is. Redo brings back what it overwrites." },
};

const spanOf = ({ step, span }) => (span && span !== "step" ? `the ${span} of step ${step}` : `step ${step}`);
const nameOf = (chosen) => [chosen.file && [code(chosen.file), " in "], spanOf(chosen)];
const labelOf = (chosen) => `${chosen.file ? `${chosen.file} in ` : ""}${spanOf(chosen)}`;
const listed = (files, action) => h("ul.files",
  files.slice(0, MOST_NAMED).map((file) => h("li.line", code(file), action?.(file))),
  files.length > MOST_NAMED && h("li.muted", `and ${number(files.length - MOST_NAMED)} more`));

/** Sends an undo or a redo. If it stops, shows why, and offers the consent that would let it go on. */
async function attempt(path, request, consent) {
  const { outcome, steps, left, reason, files, needs } = await post(path, { ...request, consent });
  if (outcome === "done") {
    toast(`Took back ${steps.length === 1 ? `step ${steps[0]}` : `${steps.length} steps`}.`);
    if (left.length > 0) confirm({ title: "These files have no copy, and were left as they are", body: listed(left) });
    return;
  }
  const leaveOut = (file) => request.changes && !request.changes.file &&
    h("button.link", { type: "button", "aria-label": `Keep ${file} and take back the rest`, onclick: () =>
      keep({ ...request.changes, file }).then(() => (dialog.close(), attempt(path, request, consent))).catch(complain),
    }, "Keep it and take back the rest");
  const dialog = confirm({
    title: "The undo has stopped",
    body: [h("p.reason", h("b", "Why"), prose(reason)), listed(files, leaveOut), needs && h("p.muted", CONSENTS[needs].advice)],
    verb: CONSENTS[needs]?.verb,
    act: () => attempt(path, request, needs),
  });
  const [cancel, override] = dialog.querySelectorAll(".actions button");
  cancel.focus();
  if (!override) return;
  override.disabled = true;
  setTimeout(() => (override.disabled = false), SETTLE);
}

const complain = (error) => toast(error.message, true);

async function keep(chosen) {
  const { outcome, reason } = await post("changes/keep", chosen);
  if (outcome !== "done") throw new Error(reason);
}

const askToTakeBack = (chosen) => confirm({
  title: ["Take back ", nameOf(chosen), "?"],
  body: h("p.muted", "It stops before it would overwrite a later change. Redo brings the changes back."),
  verb: "Take back",
  act: () => attempt("changes/undo", { changes: chosen }),
});

const askToKeep = (chosen) => confirm({
  title: ["Keep ", nameOf(chosen), "?"],
  body: h("p.muted", "The changes stay as they are, and every later undo passes over them."),
  verb: "Keep",
  kind: "primary",
  act: () => keep(chosen).then(() => toast("Kept.")),
});

const askToRedo = (project) => confirm({
  title: "Take back the latest undo?",
  body: h("p.muted", "It stops before it would overwrite a later change."),
  verb: "Redo",
  kind: "primary",
  act: () => attempt("changes/redo", { project }),
});

function control(verb, chosen, ask, text = verb) {
  const label = `${verb} ${labelOf(chosen)}`;
  return h("button.link", { "aria-label": label, "data-key": label, onclick: () => ask(chosen) }, text);
}
const takeBackButton = (chosen, text) => control("Take back", chosen, askToTakeBack, text);
const keepButton = (chosen) => control("Keep", chosen, askToKeep);

function diffLink(chosen, text) {
  const label = `Diff of ${labelOf(chosen)}`;
  return h("a", { href: address("changes", chosen), "aria-label": label, "data-key": label }, text);
}

const lines = ({ added, removed }) => [
  added > 0 && h("span.lines.good", `+${number(added)}`),
  removed > 0 && h("span.lines.bad", `−${number(removed)}`),
];

function stepRow(project, { run, time: at, state: standing, command, doubt, changes, more_files: more }) {
  const [chosen, isInEffect] = [{ project, step: run }, IN_EFFECT.includes(standing)];
  const file = (change) => h("li.line",
    h("span", h("span.verb", change.change), diffLink({ ...chosen, file: change.path }, code(change.name ?? change.path)), lines(change)),
    isInEffect && changes.length > 1 && takeBackButton({ ...chosen, file: change.path }));
  return h(`li.step.${standing}`, { "aria-label": `Step ${run}` },
    h("div.line.wraps", h("span.title", code(command)),
      h("div.controls", changes.length > 0 && diffLink(chosen, "Diff"), isInEffect && [takeBackButton(chosen), standing !== "undoing" && keepButton(chosen)])),
    h("div.when", badge(standing, STATES[standing]), h("span", `step ${run}`), time(at)),
    doubt && isInEffect && h("p.reason", h("b", "Some of this may be someone else’s"), words(doubt)),
    h("ul.files", changes.map(file), more > 0 && h("li.muted", `and ${number(more)} more`)));
}

/** The steps in runs that followed one prompt. */
function turns(steps) {
  const found = [];
  for (const step of steps) {
    const last = found.at(-1)?.[0];
    if (last && last.session === step.session && last.prompt_time === step.prompt_time) found.at(-1).push(step);
    else found.push([step]);
  }
  return found;
}

function turnCard(project, steps) {
  const [{ run, session, prompt, prompt_time: at }] = steps;
  const whole = (span) => [diffLink({ project, step: run, span }, `Diff of the ${span}`), takeBackButton({ project, step: run, span }, `Take back the ${span}`)];
  return card(null,
    h("div.line.wraps",
      h("div", h("h2", prompt ? words(prompt) : session ? "No prompt is on record" : "Outside a session"),
        session && h("div.when", h("span", "session ", code(session)), at && time(at))),
      session && h("div.controls", prompt && whole("turn"), whole("session"))),
    h("ol", steps.map((step) => stepRow(project, step))));
}

function drawSteps({ projects, project, steps, total, can_redo: canRedo }) {
  return h("div.stack",
    heading("Changes", "What agents have changed, under the prompts that led to it.",
      canRedo && h("button", { onclick: () => askToRedo(project), "data-key": "redo" }, "Redo")),
    project && toolbar(search("Search commands, prompts and files"), choice("Project", "project", projects, project),
      choice("State", "state", [["", "Any"], ["applied", "Applied"], ["partly-undone", "Partly undone"], ["undone", "Undone"], ["kept", "Kept"]]),
      orderChoice()),
    steps.length > 0 ? turns(steps).map((turn) => turnCard(project, turn))
      : card(null, isFiltered("q", "state") ? noMatch() : empty("No changes", "Each command or edit of an agent’s that changes a file appears here.")),
    pager(total, PAGE));
}

function drawDiff({ chosen, files, more_files: more }) {
  const file = (change) => {
    const one = { ...chosen, file: change.path };
    return card(null,
      h("div.line.wraps", h("h2", code(change.name ?? change.path), lines(change)),
        !chosen.file && h("div.controls", change.not_shown && diffLink(one, "Open"), takeBackButton(one), keepButton(one))),
      h("div.when", h("span", change.change), words(change.kind)),
      change.not_shown && h("p.muted", `Not shown: ${change.not_shown}.`),
      change.diff && diff(change.diff));
  };
  return h("div.stack",
    heading(["Diff of ", nameOf(chosen)], [h("a", { href: address("changes", { project: chosen.project }) }, "All steps"), " in ", code(chosen.project), ". Secrets are hidden."]),
    files.length > 0 ? [h("div.controls", takeBackButton(chosen, "Take all this back"), keepButton(chosen)), files.map(file)]
      : card(null, empty("No changes", "Nothing of this is left in the project.")),
    more > 0 && h("p.muted", `${number(more)} more files changed. parchin undo --diff shows them all.`));
}

export const changes = {
  title: "Changes",
  // A job in the background changes files without a word in the log.
  period: 5000,

  async load({ project, step, span, file, q, state: standing, order, offset }) {
    if (step) {
      const chosen = { project, step: Number(step), ...(span && { span }), ...(file && { file }) };
      return { chosen, ...(await get("changes/diff", chosen)) };
    }
    const { projects } = await get("changes/projects");
    project ??= projects.find((folder) => folder === state.project) ?? projects[0];
    return { projects, project, ...(project ? await get("changes", { project, q, state: standing, order, offset }) : { steps: [], total: 0 }) };
  },

  draw: (data) => (data.chosen ? drawDiff(data) : drawSteps(data)),
};
