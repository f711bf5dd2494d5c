// What agents may do, with a kill switch on each thing.

import { badge, card, code, h, heading, table } from "../dom.js";
import { describe, disable, enable, get } from "../server.js";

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

const group = (title, headings, rows, cells) => rows.length > 0 &&
  card(title, table([...headings, "#Enabled"], rows.map((row) => [code(row.switch.name), ...cells(row), toggle(row)])));

export const capabilities = {
  title: "Capabilities",
  load: () => get("capabilities"),
  draw: ({ tools, servers, providers, callers }) => h("div.stack",
    heading("Capabilities", "What the policy lets an agent do. A switch outranks the policy and every approval."),
    h("div.columns",
      group("Tools", ["Tool", "Effect", "Runs", "Scope"], tools, ({ switch: { name }, effect, approval, scope, read_back }) => [
        badge(effect ?? "undeclared"),
        effect ? `${RUNS[approval] ?? "never"}${read_back ? ", read back" : ""}` : h("span.muted", "not in this policy"),
        scope && (scope === name ? h("span.muted", "its name") : code(scope)),
      ]),
      h("div.stack",
        group("Servers", ["Server", "Pack"], servers, ({ pack }) => [pack && code(pack)]),
        group("Callers", ["Caller", "Scopes"], callers, ({ scopes }) => [h("div.values", scopes.map(code))]),
        group("Model providers", ["Provider"], providers, () => [])))),
};
