// Talking to parchin. The token is sent as a header and never as a cookie, so no other site can use it.

import { code, confirm, field, h, toast } from "./dom.js";

/** Fires "refused" when the token stops working, and "changed" after the operator has done something. */
export const events = new EventTarget();
/** The server's latest state. */
export const state = {};

/** A suspended server accepts a connection and never answers. */
const PATIENCE = 20000;

async function send(address, secret, options) {
  const headers = { authorization: `Bearer ${secret?.replace(/[^!-~]/g, "")}`, "content-type": "application/json" };
  const lost = () => Promise.reject(new Error(`parchin does not answer${options.method ? ", so it is not known whether this took effect" : ""}`));
  const reply = await fetch(address, { ...options, headers, credentials: "omit", signal: AbortSignal.timeout(PATIENCE) }).catch(lost);
  const body = await reply.json().catch(reply.ok ? lost : () => ({}));
  if (reply.ok) return body;
  const message = body.error?.message ?? body.error ?? `parchin answered ${reply.status}`;
  if (reply.status === 401) events.dispatchEvent(new CustomEvent("refused", { detail: message }));
  throw Object.assign(new Error(message), { status: reply.status });
}

const request = (path, options = {}) => send(`../api/operator/${path}`, sessionStorage.getItem("token"), options);

/** Exchanges the code of a link, which works once, for a token. */
export const redeem = (secret) => send("sign-in", secret, { method: "POST" }).then(({ token }) => token);

export function get(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return request(`${path}?${new URLSearchParams(given)}`);
}

export async function post(path, body = {}) {
  const reply = await request(path, { method: "POST", body: JSON.stringify(body) });
  events.dispatchEvent(new Event("changed"));
  return reply;
}

export const describe = ({ target, name }) => (target === "all" ? "everything" : [`the ${target} `, code(name)]);

export function disable({ target, name }) {
  const reason = field({ maxlength: 400, autofocus: true });
  confirm({
    title: ["Disable ", describe({ target, name }), "?"],
    body: [
      h("p.muted", "It holds from the next call, in every process. Calls under way are cancelled where that is possible, and approvals are withdrawn."),
      h("label", "Reason, for the log and the model", reason),
    ],
    verb: "Disable",
    act: () => post("disable", { target, name, reason: reason.value }).then(() => toast("Disabled.")),
  });
}

export function enable({ target, name }) {
  confirm({
    title: ["Enable ", describe({ target, name }), "?"],
    body: h("p.muted", "The policy decides again. Other switches stay as they are."),
    verb: "Enable",
    kind: "primary",
    act: () => post("enable", { target, name }).then(() => toast("Enabled.")),
  });
}
