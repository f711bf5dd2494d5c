// Building the page. Nothing here parses markup: a string only ever becomes a text node.

const SVG = new Set(["svg", "path", "rect", "line", "text", "circle", "g"]);
const INVISIBLE = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
const ARABIC = /[\u0620-\u06ff]/;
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
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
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

/** One line of text with its invisible characters spelled out, so that what is seen is what is there. */
function spelled(line) {
  return String(line).split(INVISIBLE).map((part, at, parts) => {
    const isHalfSpace =
      part === "\u200c" && ARABIC.test(parts[at - 1]?.at(-1) ?? "") && ARABIC.test(parts[at + 1]?.[0] ?? "");
    if (at % 2 === 0 || part === "\t" || isHalfSpace) return part;
    const name = { "\n": "\\n", "\r": "\\r" }[part] ?? `\\u{${part.codePointAt(0).toString(16)}}`;
    return h("span.invisible", { dir: "ltr" }, name);
  });
}

/** Someone else's words, in their own direction, which cannot reorder their neighbours. */
export const words = (text) => h("bdi", spelled(text ?? ""));

/** A name, path or address. Each part between slashes keeps its place, whatever its script. */
export const code = (text) =>
  h("code", { dir: "ltr" }, String(text ?? "").split(/(\/)/).filter(Boolean).map(words));

/** Text of many lines, each in its own direction. `row` makes the element for one line. */
export function block(text, row = (line) => h("div", { dir: "auto" }, spelled(line))) {
  const start = text.slice(0, FOLD.characters).split("\n", FOLD.lines).join("\n");
  const body = h("div.block", { tabindex: 0 });
  const show = (part) => fill(body, part.replace(/\n$/, "").split("\n").map(row));
  if (start.length >= text.trimEnd().length) return show(text);
  const more = h("button.more", { onclick: () => (more.remove(), show(text).focus()) },
    `Show the other ${number(text.length - start.length)} characters`);
  return [show(start), more];
}

export const diff = (text) => block(text, (line) => {
  const kind = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk", " ": "kept" }[line[0]];
  const isMarked = kind && kind !== "hunk";
  return h(`div.change.${kind ?? ""}`, h("span.sign", isMarked && line[0]),
    h("span", { dir: "auto" }, spelled(isMarked ? line.slice(1) : line)));
});

const TONES = {
  good: ["allow", "allowed", "succeeded", "verified", "approved", "read", "in force", "applied"],
  warn: ["ask", "asked", "waiting", "interrupted", "unknown", "write", "unverified", "secret", "unfinished", "partly-undone"],
  bad: ["deny", "denied", "failed", "refused", "rejected", "withdrawn", "destructive", "disabled", "injection", "damaged"],
};
export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
export const badge = (word, text = word) => h(`span.badge.${tone(word)}`, words(text));

export const number = (value) => Number(value).toLocaleString("en-US");
export const compact = (value) =>
  Number(value).toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export function dollars(value) {
  const small = Number(value) !== 0 && Math.abs(value) < 0.1;
  const digits = small ? { maximumSignificantDigits: 2 } : {};
  return Number(value).toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

export function time(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  const parts = isToday ? { second: "2-digit" } : { month: "short", day: "numeric" };
  const text = date.toLocaleString("en-US", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...parts });
  return h("time", { datetime: at, title: date.toString() }, text);
}

export const address = (page, parameters) => `#/${page}?${new URLSearchParams(parameters)}`;
export const sessionLink = (session) =>
  session && h("a", { href: address("session", { session }), "data-key": `session ${session}` }, code(session));

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", about)), actions);
export const card = (title, ...body) => h("section.card", title && h("h2", title), body);
export const empty = (title, advice) => h("div.empty", h("strong", title), h("p.muted", advice));
export const tile = (label, value, ...notes) =>
  h("div.card.tile", h("span.muted", label), h("strong", value), notes);

/** A table whose cells carry their heading, so that a narrow screen can stack them. */
export function table(headings, rows) {
  const kind = (at) => (headings[at].startsWith("#") ? ".number" : "");
  const label = (at) => headings[at].replace("#", "");
  return h("table",
    h("thead", h("tr", headings.map((_, at) => h(`th${kind(at)}`, { scope: "col" }, label(at))))),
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
  const note = h(`div.${isError ? "bad" : ""}`, words(text));
  document.querySelector("#toast").append(note);
  setTimeout(() => note.remove(), isError ? 10000 : 4000);
}

/** Asks before `act`, and returns the dialog. It stays open, with the error, if that fails. With no `verb` it only tells. */
export function confirm({ title, body, verb, kind = "danger", act }) {
  const error = h("p.error", { role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    act().then(() => dialog.close(), (failure) => fill(error, words(failure.message)));
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, verb ? "Cancel" : "Close");
  const dialog = h("dialog.card", { "aria-labelledby": "question", onclose: () => dialog.remove() },
    h("form", { onsubmit }, h("h2", { id: "question" }, title), body, error,
      h("div.actions", cancel, verb && h(`button.${kind}`, verb))));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
