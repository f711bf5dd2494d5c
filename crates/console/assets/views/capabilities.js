// What agents may do, with a kill switch on each thing.

import { badge, card, code, h, heading } from "../dom.js";
import { choice, noMatch, pager, pageOf, search, sortChoice, sortedTable, sortRows, toolbar } from "../list.js";
import { describe, disable, enable, get } from "../server.js";

const PAGE = 50;
const TOOL_COLUMNS = [["Tool", "name"], ["Effect", "effect"], ["Runs", "approval"], ["Scope"]];
const RUNS = { never: "freely", always: "after approval", unvouched: "if vouched for" };

function toggle({ switch: target, off, own }) {
  const about = {
    role: "switch",
    "aria-checked": String(!off),
    "aria-label": `${target.target} ${target.name}`,
    "data-key": `switch ${target.target} ${target.name}`,
    disabled: Boolean(off) && !own,
    onclick: () => (off ? enable(target) : disable(target)),
  };
  return [off && !own && h("span.muted", "off with ", describe(off), " "), h("button.switch", about)];
}

function group(title, columns, all, cells) {
  const name = `${title.split(" ").at(-1).toLowerCase()}-offset`;
  const named = all.map((row) => ({ ...row, name: row.switch.name }));
  const { rows, total } = pageOf(sortRows(named, "name"), PAGE, (row) => [row.name, row.scope, row.pack, row.scopes], name);
  return total > 0 && card(title,
    sortedTable([...columns, ["#Enabled"]], "name", rows.map((row) => [code(row.name), ...cells(row), toggle(row)])), pager(total, PAGE, name));
}

export const capabilities = {
  title: "Capabilities",
  load: () => get("capabilities"),

  draw({ tools, servers, providers, callers }, { state, effect: wanted }) {
    const chosen = (rows) => rows.filter((row) => (!state || Boolean(row.off) === (state === "off")) && (!wanted || row.effect === wanted));
    const ofTools = group("Tools", TOOL_COLUMNS, chosen(tools), ({ name, effect, approval, scope, read_back }) => [
      badge(effect ?? "undeclared"),
      effect ? `${RUNS[approval] ?? "never"}${read_back ? ", read back" : ""}` : h("span.muted", "not in this policy"),
      scope && (scope === name ? h("span.muted", "its name") : code(scope)),
    ]);
    const others = [
      group("Servers", [["Server", "name"], ["Pack"]], chosen(servers), ({ pack }) => [pack && code(pack)]),
      group("Callers", [["Caller", "name"], ["Scopes"]], chosen(callers), ({ scopes }) => [h("div.values", scopes.map(code))]),
      group("Model providers", [["Provider", "name"]], chosen(providers), () => []),
    ];
    return h("div.stack",
      heading("Capabilities", "What the policy lets an agent do. A switch outranks the policy and every approval."),
      toolbar(search("Search names and scopes"), choice("Switch", "state", [["", "Any"], ["on", "On"], ["off", "Off"]]),
        choice("Effect", "effect", [["", "Any"], "read", "fetch", "write", "destructive"]), sortChoice(TOOL_COLUMNS, "name")),
      ofTools || others.some(Boolean) ? h("div.columns", ofTools, h("div.stack", others)) : card(null, noMatch()));
  },
};
