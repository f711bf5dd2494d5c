// The frame of the console: signing in, choosing a page, and keeping it current.
//
// A view has `load(parameters)`, which fetches, and `draw(data, parameters)`, which builds. It is
// loaded again whenever the log grows or the day changes, and each `period` if it has one. If it has
// `drawn`, that is called once the page shows it.

import { code, empty, fill, h, prose, time, words } from "./dom.js";
import { route } from "./list.js";
import { redraw } from "./redraw.js";
import { describe, disable, enable, events, get, redeem, state } from "./server.js";
import { approvals, forgetCards } from "./views/approvals.js";
import { capabilities } from "./views/capabilities.js";
import { changes } from "./views/changes.js";
import { findings } from "./views/findings.js";
import { grants } from "./views/grants.js";
import { log } from "./views/log.js";
import { policy } from "./views/policy.js";
import { session, sessions } from "./views/sessions.js";
import { spend } from "./views/spend.js";

const POLL = 1000;
/** A refresh that takes longer than this is announced. */
const SLOW = 3000;
const THEMES = ["system", "light", "dark"];
const VIEWS = { approvals, changes, grants, sessions, session, spend, findings, log, capabilities, policy };
const ICONS = {
  approvals: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  changes: "M9 14L4 9l5-5M4 9h10a6 6 0 010 12h-3",
  grants: "M7 8a4 4 0 100 8 4 4 0 000-8zm4 4h10v4m-4-4v3",
  sessions: "M4 6h2m4 0h10M4 12h2m4 0h10M4 18h2m4 0h10",
  spend: "M5 20v-7m7 7V4m7 16V9",
  findings: "M12 4l9 16H3zm0 6v4m0 3v.01",
  log: "M11 4a6 6 0 100 12 6 6 0 000-12zm4.5 10.5L20 19",
  capabilities: "M8 7h8a5 5 0 010 10H8A5 5 0 018 7zm8 4a1 1 0 100 2 1 1 0 000-2z",
  policy: "M6 3h8l4 4v14H6zm3 9h6m-6 4h6",
};

const $ = (selector) => document.querySelector(selector);
const main = $("main");
const count = h("span.count");
/** What each part of the page was last made from. */
let shown = {};
let round = 0;
let timer;
/** When the page was last known to be current. */
let checked;

const viewName = () => (Object.hasOwn(VIEWS, route().page) ? route().page : "approvals");
const isStopped = () => Boolean(state.disabled?.some(({ target }) => target === "all"));

function isNew(part, source) {
  const [before, now] = [shown[part], JSON.stringify(source)];
  shown[part] = now;
  return before !== now;
}

function drawFrame(problem) {
  const name = viewName();
  const waiting = state.waiting?.length ?? 0;
  document.title = `${waiting ? `(${waiting}) ` : ""}${VIEWS[name].title} · parchin`;
  fill(count, waiting || "");
  for (const link of $("nav").children) {
    link.ariaCurrent = link.hash === `#/${name === "session" ? "sessions" : name}` ? "page" : null;
  }
  $("#stop").ariaDisabled = String(isStopped());
  redraw($("#about"), state.operator && [h("strong", words(state.operator)), h("span", "policy ", code(state.version))]);
  redraw($("#banners"), [
    problem && h("div.banner.warn", h("span", problem)),
    state.disabled?.map((set) => h("div.banner.bad",
      h("span", h("b", "Disabled: "), describe(set), set.reason && [" · ", words(set.reason)],
        h("span.muted", " · ", words(set.author), ", ", time(set.at))),
      h("button", { onclick: () => enable(set), "data-key": `banner ${set.target} ${set.name}` }, "Enable"))),
  ]);
}

async function drawView(isCurrent) {
  const [name, { parameters }, place] = [viewName(), route(), location.hash];
  const view = VIEWS[name];
  const day = [state.today, new Date().toDateString(), state.kept_since];
  const source = JSON.stringify([place, day, state.head, state.waiting, state.version, view.period && Math.floor(Date.now() / view.period)]);
  if (shown.source === source) return;
  const data = await view.load(parameters).catch((error) =>
    [400, 404].includes(error.status) ? { missing: error.message } : Promise.reject(error));
  if (!isCurrent()) return;
  shown.source = source;
  if (!isNew("view", [place, day, state.waiting, state.disabled, data])) return;
  const isAnotherPage = isNew("page", [name, name === "session" && parameters.session, parameters.step]);
  const isTurned = isNew("turn", [parameters.offset, parameters.before, parameters.after]);
  if (isAnotherPage) fill(main);
  redraw(main, data.missing ? empty("Not found", prose(data.missing)) : view.draw(data, parameters));
  view.drawn?.();
  if (isAnotherPage) main.focus({ preventScroll: true });
  if (isAnotherPage || isTurned) scrollTo(0, 0);
}

function showApp(problem) {
  [$("#sign-in").hidden, $("#app").hidden] = [true, false];
  drawFrame(problem);
}

/** Only a refusal of the token signs out. It was printed once, and the person may have no copy. */
async function refresh() {
  clearTimeout(timer);
  if (!sessionStorage.getItem("token")) return;
  const [mine, started] = [++round, performance.now()];
  const isCurrent = () => mine === round;
  const warn = (why) => isCurrent() &&
    showApp([prose(why), checked ? [". This page is as of ", time(checked), "; trying again."] : ". Trying again."]);
  const slow = setTimeout(warn, SLOW, "parchin has not answered yet");
  try {
    const latest = await get("state");
    if (!isCurrent()) return;
    Object.assign(state, latest);
    [$("#sign-in").hidden, $("#app").hidden] = [true, false];
    await drawView(isCurrent);
    if (!isCurrent()) return;
    checked = new Date().toISOString();
    drawFrame(state.problem && prose(state.problem));
  } catch (error) {
    warn(error.message);
  } finally {
    clearTimeout(slow);
  }
  // A page that is dear to make leaves the server time for its agents.
  if (isCurrent()) timer = setTimeout(refresh, Math.min(SLOW, Math.max(POLL, 2 * (performance.now() - started))));
}

function signOut(why = "") {
  sessionStorage.removeItem("token");
  [round, shown] = [round + 1, {}];
  forgetCards();
  fill(main);
  $("dialog")?.close();
  [$("#sign-in").hidden, $("#app").hidden] = [false, true];
  fill($("#sign-in-error"), why && prose(why));
  $("#token").focus();
}

function followLink(secret) {
  history.replaceState(null, "", "#/approvals");
  redeem(secret).then((token) => (sessionStorage.setItem("token", token), refresh()), (error) => signOut(error.message));
}

function setTheme(theme) {
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme));
  fill($("#theme"), `Theme: ${theme}`);
}

fill($("nav"), Object.entries(ICONS).map(([name, d]) =>
  h("a", { href: `#/${name}` }, h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d })),
    h("span", VIEWS[name].title), name === "approvals" && count)));
$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value);
  $("#token").value = "";
  refresh();
});
$("#sign-out").addEventListener("click", () => signOut());
$("#skip").addEventListener("click", () => main.focus());
$("#stop").addEventListener("click", () => isStopped() || disable({ target: "all" }));
// The second half of a double click would land on whatever has taken the first one's place.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(#theme)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
$("#theme").addEventListener("click", () =>
  setTheme(THEMES[(THEMES.indexOf(localStorage.getItem("theme")) + 1) % THEMES.length]));
events.addEventListener("changed", refresh);
events.addEventListener("refused", ({ detail }) => signOut(detail));
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", refresh);

setTheme(localStorage.getItem("theme") ?? "system");
if (location.hash.startsWith("#code=")) followLink(location.hash.slice("#code=".length));
else if (sessionStorage.getItem("token")) refresh();
else signOut();
