// Building the page. Nothing here parses markup: a string only ever becomes a text node.

import { restoreFocus } from "./redraw.js";

const SVG = new Set(["svg", "path", "rect", "line", "text", "circle", "g"]);
const INVISIBLE = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
/** A whole emoji, whose joiners and selectors are part of what is seen. */
const EMOJI = /(\p{RGI_Emoji}|\p{Extended_Pictographic}[\ufe0e\ufe0f])/v;
/** Scripts whose spelling has the zero-width joiner and non-joiner. */
const JOINING = /[\u0620-\u06ff\u0900-\u0dff]/;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;
/** A longer text is folded, and says by how much. */
const FOLD = { lines: 200, characters: 20000 };

/** An element, from a name such as "td.number", its attributes if any, and its children. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else if (key === "value" && tag === "input") element.value = value;
    else if (key === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** Text with its invisible characters spelled out, so that what is seen is what is there. */
export function spelled(line) {
  const spell = (text) => text.split(INVISIBLE).map((part, at, parts) => {
    const isSpelling = /^[\u200c\u200d]$/.test(part) && /[\p{L}\p{M}\p{N}]$/u.test(parts[at - 1]) && JOINING.test(parts[at + 1][0] ?? "");
    if (at % 2 === 0 || part === "\t" || isSpelling) return part;
    const name = { "\n": "\\n", "\r": "\\r" }[part] ?? `\\u{${part.codePointAt(0).toString(16)}}`;
    return h("span.invisible", { dir: "ltr" }, name);
  });
  const text = String(line);
  return INVISIBLE.test(text) ? text.split(EMOJI).map((part, at) => (at % 2 ? part : spell(part))) : text;
}

/** The direction of most of a line's words. A browser goes by the first, which in Persian is often a Latin name. */
export function direction(line) {
  if (!RIGHT_TO_LEFT.test(line) || /[={};]/.test(line)) return "auto";
  const votes = line.split(/\s+/).filter((word) => /\p{L}/u.test(word)).map((word) => (RIGHT_TO_LEFT.test(word) ? 1 : -1));
  return ["ltr", "auto", "rtl"][1 + Math.sign(votes.reduce((sum, vote) => sum + vote, 0))];
}

/** Someone else's words, in their own direction, which cannot reorder their neighbours. */
export const words = (text) => h("bdi", { dir: direction(String(text ?? "")) }, spelled(text ?? ""));

/** One of parchin's own messages, which put names between backticks. */
export const prose = (text) =>
  h("span", String(text ?? "").split(/`([^`]+)`/).map((part, at) => (at % 2 ? code(part) : spelled(part))));

/** A field for a person's own words. */
export const field = (attributes) =>
  h("input", { dir: "auto", oninput: ({ target }) => (target.dir = direction(target.value)), ...attributes });

/** A name, path or address. Each part between slashes keeps its place, whatever its script. */
export const code = (text) =>
  h("code", { dir: "ltr" }, String(text ?? "").split(/(\/)/).filter(Boolean).map(words));

/** Text of many lines, each in its own direction. `row` makes the element for one line. */
export function block(text, row = (line) => h("div", { dir: direction(line) }, spelled(line))) {
  const start = text.slice(0, FOLD.characters).split("\n", FOLD.lines).join("\n");
  const show = (body, part) => fill(body, part.replace(/\n$/, "").split("\n").map(row));
  const body = h("div.block", { tabindex: 0 });
  if (start.length >= text.trimEnd().length) return show(body, text);
  const onclick = ({ currentTarget: more }) => (show(more.previousSibling, text).focus(), more.remove());
  return [show(body, start), h("button.more", { type: "button", onclick }, `Show the other ${count(text.length - start.length, "character")}`)];
}

export const diff = (text) => block(text, (line) => {
  const kind = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk", " ": "kept" }[line[0]];
  const isMarked = kind && kind !== "hunk";
  return h(`div.change.${kind ?? ""}`, h("span.sign", isMarked && line[0]),
    h("span", { dir: direction(line.slice(1)) }, spelled(isMarked ? line.slice(1) : line)));
});

const TONES = {
  good: ["allow", "allowed", "succeeded", "verified", "approved", "read", "in force", "applied", "excused"],
  warn: ["ask", "asked", "waiting", "interrupted", "unknown", "write", "unverified", "secret", "unfinished", "partly-undone", "lapsed", "tightened", "flag"],
  bad: ["deny", "denied", "failed", "refused", "rejected", "withdrawn", "destructive", "disabled", "injection", "damaged", "blocked", "drop"],
};
export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
export const badge = (word, text = word) => h(`span.badge.${tone(word)}`, words(text));

export const number = (value) => Number(value).toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const compact = (value) =>
  Number(value).toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export function dollars(value) {
  const small = Number(value) !== 0 && Math.abs(value) < 0.1;
  const digits = small ? { maximumSignificantDigits: 2 } : {};
  return Number(value).toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** What some model requests cost. One with no price is not free. */
export function cost({ requests, unpriced, usd }) {
  if (!unpriced) return dollars(usd);
  return unpriced === requests ? "unpriced" : `${dollars(usd)} + ${number(unpriced)} unpriced`;
}

export function time(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  const parts = isToday ? { second: "2-digit" } : { month: "short", day: "numeric" };
  const text = date.toLocaleString("en-US", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...parts });
  return h("time", { datetime: at, title: date.toString() }, text);
}

export const address = (page, parameters) => `#/${page}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""))}`;
export const sessionLink = (session) =>
  session && h("a", { href: address("session", { session }), "data-key": `session ${session}` }, code(session));

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", about)), actions);
export const card = (title, ...body) => h("section.card", title && h("h2", title), body);
export const empty = (title, advice) => h("div.empty", h("strong", title), h("p.muted", advice));
export const tile = (label, value, ...notes) =>
  h("div.card.tile", h("span.muted", label), h("strong", value), notes);

/** A tile of what some model requests cost, which may lead to `href`. */
export function costTile(label, { requests, unpriced, usd }, href, ...notes) {
  const hasPrices = unpriced === 0 || unpriced < requests;
  const value = hasPrices ? dollars(usd) : "unpriced";
  return tile(label, href ? h("a", { href }, value) : value,
    hasPrices && unpriced > 0 && h("span.muted", `and ${count(unpriced, "unpriced request")}`), notes);
}

/** A table whose cells carry their heading, so that a narrow screen can stack them. */
export function table(headings, rows, head = (label) => [{ scope: "col" }, label]) {
  const kind = (at) => (headings[at].startsWith("#") ? ".number" : "");
  const label = (at) => headings[at].replace("#", "");
  return h("table",
    h("thead", h("tr", headings.map((_, at) => h(`th${kind(at)}`, ...head(label(at), at))))),
    h("tbody", rows.map((cells) =>
      h("tr", cells.map((cell, at) => h(`td${kind(at)}`, { "data-label": label(at) }, h("div", cell)))))));
}

export function meter(label, used, limit, held = 0) {
  const share = (part) => `${Math.min(100, (100 * part) / (limit || 1))}%`;
  const level = used >= limit ? "bad" : used >= 0.8 * limit ? "warn" : "good";
  const about = { role: "meter", "aria-label": label, "aria-valuemin": 0, "aria-valuemax": limit, "aria-valuenow": used };
  return h(`div.meter.${level}`, about, h("span", { style: { width: share(used) } }),
    h("span.held", { style: { width: share(held) } }));
}

export function toast(text, isError = false) {
  const note = h(`div.${isError ? "bad" : ""}`, prose(text));
  document.querySelector("#toast").append(note);
  setTimeout(() => note.remove(), isError ? 10000 : 4000);
}

/**
 * Asks before `act`, and returns the dialog. It stays open, with the error, if that fails. With no `verb` it only tells.
 * A request that has been sent cannot be called back, so from then on the dialog offers no Cancel.
 */
export function confirm({ title, body, verb, kind = "danger", act }) {
  const [error, progress] = [h("p.error", { role: "alert" }), h("p.progress", { role: "status" })];
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, verb ? "Cancel" : "Close");
  const submit = verb && h(`button.${kind}`, verb);
  const setBusy = (is) => {
    submit.ariaDisabled = String(is);
    fill(cancel, is ? "Hide" : "Cancel");
    fill(progress, is && "Sent, and waiting for parchin’s answer. It can no longer be cancelled.");
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (submit.ariaDisabled === "true") return;
    setBusy(true);
    fill(error);
    act().then(() => dialog.close(), (failure) => {
      setBusy(false);
      if (dialog.open) fill(error, prose(failure.message));
      else toast(failure.message, true);
    });
  };
  const dialog = h("dialog.card", { "aria-labelledby": "question", onclose: () => (dialog.remove(), restoreFocus()) },
    h("form", { onsubmit }, h("h2", { id: "question" }, title), body, error, progress, h("div.actions", cancel, submit)));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
