// The versions of the project's policy, and going back to one.

import { badge, block, card, code, confirm, diff, empty, h, heading, time, toast, words } from "../dom.js";
import { link, noMatch, orderChoice, pager, pageOf, search, toolbar } from "../list.js";
import { get, post, state } from "../server.js";

const PAGE = 20;

export const policy = {
  title: "Policy",

  async load({ version }) {
    const { followed, history } = await get("policies");
    const chosen = history.find(({ number }) => String(number) === version) ?? history[0];
    return { followed, history, chosen, detail: chosen && (await get(`policies/${chosen.number}`)) };
  },

  draw({ followed, history, chosen, detail }, { order, offset }) {
    const top = [
      heading("Policy", ["What has been applied for ", code(state.project), ". Credentials are hidden."]),
      !followed && h("div.banner.warn", "This server was started with --policy, so it keeps that file whatever is applied."),
    ];
    if (!chosen) return h("div.stack", top, card(null, empty("No policy has been applied", "Run parchin policy apply in the project.")));
    const reach = [
      followed ? "Its rules hold from the next call, in every process that follows the applied policy." : "It will be the applied policy, but this server keeps its own file.",
      detail.needs_restart.length > 0 && `A running parchin keeps its ${detail.needs_restart.join(" and ")} until you restart it.`,
    ].filter(Boolean).join(" ");
    const rollBack = () => confirm({
      title: `Roll back to version ${chosen.number}?`,
      body: [h("p.muted", reach), diff(detail.rollback)],
      verb: "Roll back",
      act: () => post(`policies/${chosen.number}/rollback`).then(() => toast(`Version ${chosen.number} is applied. ${reach}`)),
    });
    const entry = ({ number, version, at, author, restores }) => h("li",
      h("a", { href: link({ version: number, offset }), "aria-current": number === chosen.number && "true", "data-key": `version ${number}` },
        h("span.line", h("b", `Version ${number}`), number === history[0].number && badge(followed ? "in force" : "applied")),
        h("span.when", code(version), time(at), words(author), restores && h("span", `back to ${restores}`))));
    const { rows, total } = pageOf(order === "asc" ? history.toReversed() : history, PAGE, (one) => [one.number, one.version, one.author]);
    return h("div.stack", top,
      h("div.columns.reversed",
        card("History", toolbar(search("Search versions and authors"), orderChoice()),
          total > 0 ? h("ol.versions", rows.map(entry)) : noMatch(), pager(total, PAGE)),
        h("div.stack",
          card(null,
            h("div.line", h("h2", `What version ${chosen.number} changed`),
              chosen.version !== history[0].version && h("button", { onclick: rollBack, "data-key": "rollback" }, "Roll back to this")),
            detail.changes ? diff(detail.changes) : h("p.muted", "Only hidden values, or the file’s place.")),
          card("Its text", block(detail.text)))));
  },
};
