// Spend and cache hits, by day and by model.

import { card, code, compact, dollars, empty, h, heading, number, percent, table, tile } from "../dom.js";
import { get } from "../server.js";

const FIELDS = ["requests", "inexact", "usd", "saved", "input", "cached"];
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
  return h("div.chart", { role: "img", "aria-label": `${label}. The table of days has the figures.` },
    h("div.scale", [1, 0.5, 0].map((share) => h("span", format(top * share)))),
    h("div.bars", bars.map(({ parts, note }, at) => h("div", { title: `${dayName(days[at])}: ${note}` },
      parts.map(([colour, value]) => value > 0 && h(`i.series${colour}`, { style: { height: `${(100 * value) / top}%` } }))))),
    h("div.days", [0, days.length >> 1, days.length - 1].map((at) => h("span", dayName(days[at])))));
}

const figures = (total) =>
  [number(total.requests), compact(total.input), percent(total.cached, total.input), dollars(total.saved), dollars(total.usd)];
const COLUMNS = ["#Requests", "#Input tokens", "#From cache", "#Saved", "#Spent"];

export const spend = {
  title: "Spend",
  load: () => get("spend"),

  draw({ days, usage }) {
    const top = heading("Spend", `Model requests in the last ${days.length} days. Days are in UTC.`);
    if (usage.length === 0) {
      return h("div.stack", top, card(null, empty("No model requests yet", "Point an SDK’s base URL at this server, or use parchin run.")));
    }
    const total = sum(usage);
    const models = [...Map.groupBy(usage, ({ model }) => model)]
      .map(([model, rows]) => ({ model, ...sum(rows) })).sort((a, b) => b.usd - a.usd);
    const colour = (model) => Math.min(COLOURS, models.findIndex((one) => one.model === model));
    const daily = days.map((day) => usage.filter((row) => row.day === day).sort((a, b) => colour(a.model) - colour(b.model)));
    const totals = daily.map(sum);
    const key = (model) => [h(`i.key.series${colour(model)}`), code(model || "other endpoints")];
    return h("div.stack", top,
      h("div.tiles",
        tile("Spent", dollars(total.usd), total.inexact > 0 && h("span.muted", `${number(total.inexact)} requests estimated or unpriced`)),
        tile("Requests", number(total.requests)),
        tile("Input from cache", percent(total.cached, total.input)),
        tile("Saved by the cache", dollars(total.saved))),
      h("div.columns.even",
        card("Spend per day", chart("Spend per day", days, ceiling(Math.max(...totals.map(({ usd }) => usd))), dollars,
          daily.map((rows, at) => ({ parts: rows.map((row) => [colour(row.model), Number(row.usd)]), note: dollars(totals[at].usd) })))),
        card("Cache hits per day", chart("Cache hits per day", days, 1, (share) => percent(share, 1),
          totals.map(({ cached, input }) => ({ parts: [[0, cached / input]], note: percent(cached, input) }))))),
      card("By model", table(["Model", ...COLUMNS], models.map((one) => [key(one.model), ...figures(one)]))),
      card("By day", table(["Day", ...COLUMNS],
        totals.map((one, at) => one.requests && [dayName(days[at]), ...figures(one)]).filter(Boolean).reverse())));
  },
};
