// The frame of the console: signing in, choosing a page, and keeping it current.
//
// A view has `load(parameters)`, which fetches, and `draw(data, parameters)`, which builds. It is
// loaded again whenever the log grows, and each `period` if it has one. It is drawn again only if
// its data has changed.

import { code, empty, fill, h, time, words } from "./dom.js";
import { describe, disable, enable, events, get, redeem, state } from "./server.js";
import { approvals } from "./views/approvals.js";
import { capabilities } from "./views/capabilities.js";
import { changes } from "./views/changes.js";
import { findings } from "./views/findings.js";
import { grants } from "./views/grants.js";
import { policy } from "./views/policy.js";
import { session, sessions } from "./views/sessions.js";
import { spend } from "./views/spend.js";

const POLL = 1000;
const THEMES = ["system", "light", "dark"];
const VIEWS = { approvals, changes, grants, sessions, session, spend, findings, capabilities, policy };
const ICONS = {
  approvals: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  changes: "M9 14L4 9l5-5M4 9h10a6 6 0 010 12h-3",
  grants: "M7 8a4 4 0 100 8 4 4 0 000-8zm4 4h10v4m-4-4v3",
  sessions: "M4 6h2m4 0h10M4 12h2m4 0h10M4 18h2m4 0h10",
  spend: "M5 20v-7m7 7V4m7 16V9",
  findings: "M12 4l9 16H3zm0 6v4m0 3v.01",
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

function route() {
  const [name, query] = location.hash.slice(2).split("?");
  return { name: Object.hasOwn(VIEWS, name) ? name : "approvals", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

function isNew(part, source) {
  const [before, now] = [shown[part], JSON.stringify(source)];
  shown[part] = now;
  return before !== now;
}

/** Redraws, and leaves the keyboard where it was. */
function redraw(draw) {
  const key = document.activeElement?.dataset?.key;
  const twins = () => [...document.querySelectorAll("[data-key]")].filter((element) => element.dataset.key === key);
  const place = twins().indexOf(document.activeElement);
  draw();
  if (key) twins()[place]?.focus({ preventScroll: true });
}

function drawFrame(problem) {
  const { name } = route();
  const waiting = state.waiting?.length ?? 0;
  document.title = `${waiting ? `(${waiting}) ` : ""}${VIEWS[name].title} · parchin`;
  fill(count, waiting || "");
  for (const link of $("nav").children) {
    link.ariaCurrent = link.hash === `#/${name === "session" ? "sessions" : name}` ? "page" : null;
  }
  if (!isNew("frame", [problem, state.operator, state.version, state.disabled])) return;
  fill($("#about"), h("strong", words(state.operator)), h("span", "policy ", code(state.version)));
  $("#stop").disabled = Boolean(state.disabled?.some(({ target }) => target === "all"));
  redraw(() => fill($("#banners"),
    problem && h("div.banner.warn", words(problem)),
    state.disabled?.map((set) => h("div.banner.bad",
      h("span", h("b", "Disabled: "), describe(set), set.reason && [" · ", words(set.reason)],
        h("span.muted", " · ", words(set.author), ", ", time(set.at))),
      h("button", { onclick: () => enable(set), "data-key": `banner ${set.target} ${set.name}` }, "Enable")))));
}

async function drawView(isCurrent) {
  const { name, parameters } = route();
  const { period } = VIEWS[name];
  const source = JSON.stringify([location.hash, state.head, state.waiting, state.version, period && Math.floor(Date.now() / period)]);
  const hasMoved = shown.place !== location.hash;
  const isSelecting = !getSelection().isCollapsed && name !== "approvals";
  if (shown.source === source || (isSelecting && !hasMoved)) return;
  const data = await VIEWS[name].load(parameters).catch((error) =>
    error.status === 404 ? { missing: error.message } : Promise.reject(error));
  if (!isCurrent()) return;
  Object.assign(shown, { source, place: location.hash });
  if (isNew("view", [location.hash, data])) {
    redraw(() => {
      const page = data.missing ? empty("Not found", words(data.missing)) : VIEWS[name].draw(data, parameters);
      if (page !== main.firstChild) fill(main, page);
    });
  }
}

async function refresh() {
  clearTimeout(timer);
  if (!sessionStorage.getItem("token")) return;
  const mine = ++round;
  const isCurrent = () => mine === round;
  try {
    const latest = await get("state");
    if (!isCurrent()) return;
    Object.assign(state, latest);
    [$("#sign-in").hidden, $("#app").hidden] = [true, false];
    await drawView(isCurrent);
    if (isCurrent()) drawFrame(state.problem);
  } catch (error) {
    if (isCurrent() && $("#app").hidden) signOut(error.message);
    else if (isCurrent()) drawFrame(`${error.message}. What you see may be out of date; trying again.`);
  }
  if (isCurrent()) timer = setTimeout(refresh, POLL);
}

function signOut(why = "") {
  sessionStorage.removeItem("token");
  [round, shown] = [round + 1, {}];
  approvals.forget();
  fill(main);
  $("dialog")?.close();
  [$("#sign-in").hidden, $("#app").hidden] = [false, true];
  fill($("#sign-in-error"), why);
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
$("#stop").addEventListener("click", () => disable({ target: "all" }));
$("#theme").addEventListener("click", () =>
  setTheme(THEMES[(THEMES.indexOf(localStorage.getItem("theme")) + 1) % THEMES.length]));
events.addEventListener("changed", refresh);
events.addEventListener("refused", ({ detail }) => signOut(detail));
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", () => refresh().then(() => (main.focus({ preventScroll: true }), scrollTo(0, 0))));

setTheme(localStorage.getItem("theme") ?? "system");
if (location.hash.startsWith("#code=")) followLink(location.hash.slice("#code=".length));
else if (sessionStorage.getItem("token")) refresh();
else signOut();
