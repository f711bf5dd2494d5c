// Searching, filtering, sorting and paging. A list's whole state is in the address, so it can be bookmarked, sent
// to a colleague, and gone back to.

import { address, code, empty, h, number, table, words } from "./dom.js";
import { get, state } from "./server.js";

/** How long after the last key a search starts. */
const TYPING = 250;
const DAY = 86400000;
const PERIODS = [["today", "Today"], ["yesterday", "Yesterday"], ["7", "Last 7 days"], ["30", "Last 30 days"]];
const isPaging = (name) => /(offset|before|after)$/.test(name);
/** The requests for stretches of the log that held no match, each with where to go on. They never change. */
const searched = new Map();

export function route() {
  const [, page, query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { page: page || "approvals", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** The address of this page with some parameters changed. Each list goes back to its first page. */
export function link(changes) {
  const { page, parameters } = route();
  return address(page, { ...Object.fromEntries(Object.entries(parameters).filter(([name]) => !isPaging(name))), ...changes });
}

/** Whether any of `names` narrows the list; with none given, any parameter that can. */
export const isFiltered = (...names) => Object.keys(route().parameters).some((name) =>
  names.length > 0 ? names.includes(name) || isPaging(name) : !["sort", "order", "by"].includes(name));

export function noMatch() {
  const { page, parameters: { session, project } } = route();
  const kept = { session: { session }, changes: { project } }[page] ?? {};
  return empty("Nothing matches", h("a", { href: address(page, kept) }, "Clear the filters"));
}

export const toolbar = (...controls) => h("div.toolbar", { role: "search" }, controls);

/** A field that searches as you type. One search is one step of the browser's history. */
export function search(label, name = "q") {
  const oninput = ({ target }) => {
    const { page } = route();
    target.isAhead = true;
    clearTimeout(target.timer);
    target.timer = setTimeout(() => {
      target.isAhead = false;
      if (route().page !== page) return;
      location[route().parameters[name] ? "replace" : "assign"](link({ [name]: target.value }));
    }, TYPING);
  };
  return h("input", { type: "search", dir: "auto", "aria-label": label, placeholder: label, "data-key": name, value: route().parameters[name] ?? "", oninput });
}

function menu(label, options, chosen, changesFor) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (!pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  const select = h("select", { "aria-label": label, "data-key": label, onchange: ({ target }) => location.assign(link(changesFor(target.value))) },
    pairs.map(([value, text]) => h("option", { value }, words(text).textContent)));
  select.value = chosen;
  return h("label", label, select);
}

/** A menu for one parameter. An option is a value, or a value and its text. */
export const choice = (label, name, options, usual = "") =>
  menu(label, options, route().parameters[name] ?? usual, (value) => ({ [name]: value }));

/** The filters that a link has set and no menu shows, each of which a click removes. */
export const chips = (...names) => names.filter((name) => route().parameters[name]).map((name) =>
  h("a.chip", { href: link({ [name]: null }), "aria-label": `Remove the filter on ${name}` }, `${name} `, code(route().parameters[name]), " ×"));

/** A menu of periods, which can open two dates. `usual` is the one in force if none is chosen. */
export function periodChoice(usual = "") {
  const { parameters } = route();
  const date = (label, name) => h("label", label,
    h("input", { type: "date", "data-key": name, value: parameters[name] ?? "", onchange: ({ target }) => /^(2|$)/.test(target.value) && location.assign(link({ [name]: target.value })) }));
  const chosen = parameters.period ?? (parameters.from || parameters.to ? "dates" : usual);
  return [
    menu("Period", [...(usual ? [] : [["", "Any time"]]), ...PERIODS, ["dates", "Between dates"]], chosen, (period) => ({ period, from: null, to: null })),
    chosen === "dates" && [date("From", "from"), date("To", "to")],
  ];
}

const shifted = (day, days) => new Date(Date.parse(day) + days * DAY).toJSON()?.slice(0, 10);

/** The first and last day of the chosen period. */
export function days({ period, from, to }, today = state.today) {
  if (period === "today") return { from: today, to: today };
  if (period === "yesterday") return { from: shifted(today, -1), to: shifted(today, -1) };
  return Number(period) > 0 ? { from: shifted(today, 1 - period), to: today } : { from, to };
}

/** The same as two instants, by the browser's clock, which is also how times are shown. */
export function instants(parameters) {
  const { from, to } = days(parameters, new Date().toLocaleDateString("sv"));
  const midnight = (day) => day && new Date(`${day}T00:00`).toJSON();
  return { since: midnight(from), until: midnight(to && shifted(to, 1)) };
}

// A column is [heading, the key that sorts by it, the order that it starts in]. A heading with # is of numbers.

function sorting(columns, usual) {
  const { sort = usual, order } = route().parameters;
  return { sort, order: order ?? (sort === usual ? columns.find(([, key]) => key === sort)?.[2] ?? "asc" : "desc") };
}

export function sortChoice(columns, usual) {
  const options = columns.filter(([, key]) => key).flatMap(([label, key, first = "asc"]) =>
    [first, first === "asc" ? "desc" : "asc"].map((order) => [`${key} ${order}`, `${label.replace("#", "")} ${order === "asc" ? "↑" : "↓"}`]));
  const { sort, order } = sorting(columns, usual);
  return menu("Sort", options, `${sort} ${order}`, (value) => ({ sort: value.split(" ")[0], order: value.split(" ")[1] }));
}

/** A table whose headings sort it. */
export function sortedTable(columns, usual, rows) {
  const { sort, order } = sorting(columns, usual);
  return table(columns.map(([label]) => label), rows, (label, at) => {
    const [, key, first = "asc"] = columns[at];
    const next = key === sort ? { asc: "desc", desc: "asc" }[order] : first;
    return [
      { scope: "col", "aria-sort": key === sort && `${order}ending` },
      key ? h("a", { href: link({ sort: key, order: next }), "data-key": `sort ${label}` }, label) : label,
    ];
  });
}

/** Sorts rows that the page has all of, by the text of the field that the address names. */
export function sortRows(rows, usual) {
  const { sort, order } = sorting([], usual);
  const text = (row) => String(row[sort] ?? "");
  return rows.toSorted((a, b) => text(a).localeCompare(text(b), "en", { numeric: true }) * (order === "asc" ? 1 : -1));
}

/** Where a page starts. A list that has shrunk shows its last page. */
function start(total, size, name) {
  const offset = Math.max(0, Math.floor(Number(route().parameters[name])) || 0);
  return offset < total ? offset : Math.max(0, Math.ceil(total / size) - 1) * size;
}

/** Searches and pages rows that the page has all of. `texts` gives what a row is searched in. */
export function pageOf(all, size, texts, name = "offset", searchName = "q") {
  const wanted = (texts && route().parameters[searchName] || "").toLowerCase().split(/\s+/).filter(Boolean);
  const found = all.filter((row) => wanted.every((word) => texts(row).join(" ").toLowerCase().includes(word)));
  const first = start(found.length, size, name);
  return { rows: found.slice(first, first + size), total: found.length };
}

const turn = (text, changes, key) =>
  h("a.button", { href: address(route().page, { ...route().parameters, ...changes }), "data-key": key }, text);

/** Says how much of a list is shown, and leads to the rest. */
export function pager(total, size, name = "offset") {
  const first = start(total, size, name);
  return total > size && h("div.actions.pager",
    h("span", `${number(first + 1)} to ${number(Math.min(total, first + size))} of ${number(total)}`),
    first > 0 && turn("Previous", { [name]: Math.max(0, first - size) || null }, `previous ${name}`),
    first + size < total && turn("Next", { [name]: first + size }, `next ${name}`));
}

/** A page of the log or its findings. The server searches a stretch at a time, so this asks until the page is full. */
export async function readLog(path, filters, { order, before, after }, size) {
  const [cursor, onward] = order === "asc" ? ["after", "newer"] : ["before", "older"];
  const page = { records: [], related: [], notes: [], next: order === "asc" ? after ?? 0 : before };
  do {
    const request = { ...filters, [cursor]: page.next, last: size - page.records.length };
    const key = JSON.stringify([path, request]);
    const reply = searched.get(key) ?? (await get(path, request));
    if (page.next != null && reply[onward] && reply.records.length === 0) searched.set(key, reply);
    for (const part of ["records", "related", "notes"]) page[part].push(...(reply[part] ?? []));
    page.next = reply[onward];
  } while (page.next && page.records.length < size);
  const known = new Set(page.records.map(({ seq }) => seq));
  return { ...page, related: page.related.filter(({ seq }) => !known.has(seq) && known.add(seq)) };
}

/** Leads to the rest of the log. */
export function logPager({ next }) {
  const { order, before, after } = route().parameters;
  const [first, further, cursor] = order === "asc" ? ["Earliest", "Newer", "after"] : ["Latest", "Older", "before"];
  return h("div.actions.pager",
    (before || after) && turn(first, { before: null, after: null }, "first"),
    next && turn(further, { [cursor]: next }, "further"));
}

export const orderChoice = () => choice("Sort", "order", [["", "Newest first"], ["asc", "Oldest first"]]);
