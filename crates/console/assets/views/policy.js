// The versions of the project's policy, and going back to one.

import { address, badge, block, card, code, confirm, diff, empty, h, heading, time, toast, words } from "../dom.js";
import { get, post, state } from "../server.js";

export const policy = {
  title: "Policy",

  async load({ version }) {
    const { followed, history } = await get("policies");
    const chosen = history.find(({ number }) => String(number) === version) ?? history[0];
    return { followed, history, chosen, detail: chosen && (await get(`policies/${chosen.number}`)) };
  },

  draw({ followed, history, chosen, detail }) {
    const top = [
      heading("Policy", ["What has been applied for ", code(state.project), ". Credentials are hidden."]),
      !followed && h("div.banner.warn", "This server was started with --policy, so it keeps that file whatever is applied."),
    ];
    if (!chosen) return h("div.stack", top, card(null, empty("No policy has been applied", "Run parchin policy apply in the project.")));
    const rollBack = () => confirm({
      title: `Roll back to version ${chosen.number}?`,
      body: [h("p.muted", "Its rules hold from the next call, in every process."), diff(detail.rollback)],
      verb: "Roll back",
      act: () => post(`policies/${chosen.number}/rollback`).then(() => toast(`Version ${chosen.number} is in force.`)),
    });
    const entry = ({ number, version, at, author, restores }, place) => h("li",
      h("a", { href: address("policy", { version: number }), "aria-current": number === chosen.number && "true", "data-key": `version ${number}` },
        h("span.line", h("b", `Version ${number}`), place === 0 && badge("in force")),
        h("span.when", code(version), time(at), words(author), restores && h("span", `back to ${restores}`))));
    return h("div.stack", top,
      h("div.columns.reversed",
        card("History", h("ol.versions", history.map(entry))),
        h("div.stack",
          card(null,
            h("div.line", h("h2", `What version ${chosen.number} changed`),
              chosen.version !== history[0].version && h("button", { onclick: rollBack, "data-key": "rollback" }, "Roll back to this")),
            detail.changes ? diff(detail.changes) : h("p.muted", "Only hidden values, or the file’s place.")),
          card("Its text", block(detail.text)))));
  },
};
