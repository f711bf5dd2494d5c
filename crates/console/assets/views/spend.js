// Spend and cache hits in a period: by day, and by model, session or project.

import { card, code, compact, cost, costTile, count, dollars, empty, h, heading, number, percent, sessionLink, tile } from "../dom.js";
import { chips, choice, days as daysOf, isFiltered, link, noMatch, pager, periodChoice, search, sortChoice, sortedTable, toolbar } from "../list.js";
import { get } from "../server.js";

const PAGE = 50;
const GROUPS = { model: "Model", session: "Session", project: "Project", day: "Day" };
/** What a row with no name stands for. */
const NAMELESS = { model: "other endpoints", session: "pruned sessions", project: "not known" };
const FIELDS = ["requests", "inexact", "unpriced", "usd", "saved", "input", "cached"];
/** Models beyond this many share one colour. */
const COLOURS = 4;

export const sum = (rows) =>
  Object.fromEntries(FIELDS.map((field) => [field, rows.reduce((total, row) => total + Number(row[field]), 0)]));

const dayName = (day) => new Date(day).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });

/** A round number that is at least `value`. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

/** Stacked bars, one a day. Each part is [colour, value]. */
function chart(label, days, top, format, bars) {
  return h("div.chart", { role: "img", "aria-label": `${label}. Group by day for the figures.` },
    h("div.scale", [1, 0.5, 0].map((share) => h("span", format(top * share)))),
    h(`div.bars.${days.length > 90 ? "dense" : ""}`, bars.map(({ parts, note }, at) => h("div", { title: `${dayName(days[at])}: ${note}` },
      parts.map(([colour, value]) => value > 0 && h(`i.series${colour}`, { style: { height: `${(100 * value) / top}%` } }))))),
    h("div.days", [...new Set([0, days.length >> 1, days.length - 1])].map((at) => h("span", dayName(days[at])))));
}

const figures = (sums) => [
  number(sums.requests), compact(sums.input), percent(sums.cached, sums.input),
  sums.unpriced === sums.requests ? "–" : dollars(sums.saved), cost(sums),
];
const columns = (by) => [
  [GROUPS[by], "name"], ["#Requests", "requests", "desc"], ["#Input tokens", "input", "desc"],
  ["#From cache", "cached", "desc"], ["#Saved", "saved", "desc"], ["#Spent", "usd", "desc"],
];

function charts(days, usage, colour, models) {
  const byDay = Map.groupBy(usage, ({ day }) => day);
  const daily = days.map((day) => (byDay.get(day) ?? []).toSorted((a, b) => colour(a.model) - colour(b.model)));
  const totals = daily.map(sum);
  const key = (model, at) => h("span", h(`i.key.series${at}`), at < COLOURS ? code(model || NAMELESS.model) : "others");
  return h("div.columns.even",
    card("Spend per day", chart("Spend per day", days, ceiling(Math.max(...totals.map(({ usd }) => usd))), dollars,
      daily.map((rows, at) => ({ parts: rows.map((row) => [colour(row.model), Number(row.usd)]), note: cost(totals[at]) }))),
    h("div.notes", models.slice(0, COLOURS + 1).map(key))),
    card("Cache hits per day", chart("Cache hits per day", days, 1, (share) => percent(share, 1),
      totals.map(({ cached, input }) => ({ parts: [[0, cached / input]], note: percent(cached, input) })))));
}

/** A row's name, which leads to what makes it up. */
function rowName(by, name) {
  if (!name) return h("span.muted", NAMELESS[by]);
  if (by === "session") return sessionLink(name);
  const narrower = by === "day" ? { period: "dates", from: name, to: name, by: "model" } : { [by]: name, by: "session" };
  return h("a", { href: link(narrower), "data-key": `row ${name}` }, by === "day" ? dayName(name) : code(name));
}

export const spend = {
  title: "Spend",

  load(parameters) {
    const { q, model, session, project, by, sort, order, offset } = parameters;
    return get("spend", { ...daysOf(parameters), q, model, session, project, by, sort, order, offset, limit: PAGE });
  },

  draw({ days, usage, rows, total: rowCount }, { by = "model" }) {
    const period = days.length === 1 ? `on ${dayName(days[0])}` : `from ${dayName(days[0])} to ${dayName(days.at(-1))}`;
    const top = [
      heading("Spend", `Model requests ${period}. Days are in UTC.`),
      toolbar(search("Search models, sessions and projects"), periodChoice("30"), choice("Group by", "by", Object.entries(GROUPS), "model"),
        sortChoice(columns(by), "usd"), chips("model", "session", "project")),
    ];
    if (usage.length === 0) {
      const none = empty("No model requests in this period", "Point an SDK’s base URL at this server, or use parchin run.");
      return h("div.stack", top, card(null, isFiltered() ? noMatch() : none));
    }
    const total = sum(usage);
    const spent = [...Map.groupBy(usage, ({ model }) => model)].map(([model, all]) => [model, sum(all).usd]);
    const models = spent.filter(([, usd]) => usd > 0).sort((a, b) => b[1] - a[1]).map(([model]) => model);
    const colour = (model) => Math.min(COLOURS, models.indexOf(model));
    const [estimated, hasPrices] = [total.inexact - total.unpriced, total.unpriced < total.requests];
    return h("div.stack", top,
      h("div.tiles",
        costTile("Spent", total, null, estimated > 0 && h("span.muted", `${count(estimated, "request")} estimated`)),
        tile("Requests", number(total.requests)),
        tile("Input from cache", percent(total.cached, total.input)),
        tile("Saved by the cache", hasPrices ? dollars(total.saved) : "–")),
      card(`By ${by}`, sortedTable(columns(by), "usd", rows.map((row) => [rowName(by, row.name), ...figures(row)])), pager(rowCount, PAGE)),
      days.length > 1 && hasPrices && charts(days, usage, colour, models));
  },
};
