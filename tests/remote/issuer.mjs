// oidc-provider on a free loopback port, with a user who consents to everything.
// Usage: node issuer.mjs FOLDER_WITH_NODE_MODULES CLIENT_PUBLIC_JWK. It prints its URL.
// /test/settings?name=value changes the settings below, and returns them with the requests so far.
// /test/rotate replaces the signing keys, and /test/revoke ends every login.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const library = createRequire(`${process.argv[2]}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(library));

const settings = { format: "jwt", algorithm: "RS256", seconds: "3600", user: "ann" };
const seen = { authorizations: [], grants: [], registrations: 0 };
const grants = [];
const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;

function newProvider() {
  const kinds = [["rsa", { modulusLength: 2048 }], ["ec", { namedCurve: "P-256" }], ["ed25519"]];
  const keys = kinds.map((kind) => ({
    ...generateKeyPairSync(...kind).privateKey.export({ format: "jwk" }),
    kid: randomUUID(),
  }));
  const machine = { grant_types: ["client_credentials"], redirect_uris: [], response_types: [] };
  const provider = new Provider(issuer, {
    jwks: { keys },
    cookies: { keys: ["dummy"] },
    clients: [
      { ...machine, client_id: "robot", client_secret: "dummy secret: 100%" },
      { ...machine, client_id: "gateway", client_secret: "dummy" },
      {
        ...machine,
        client_id: "signer",
        token_endpoint_auth_method: "private_key_jwt",
        jwks: { keys: [JSON.parse(process.argv[3])] },
      },
    ],
    // A client may later ask for more than it registered with.
    extraClientMetadata: { properties: ["any"], validator: (...all) => void delete all[3].scope },
    clockTolerance: 0,
    rotateRefreshToken: true,
    findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id }) }),
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      introspection: { enabled: true, allowedPolicy: () => true },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({
          audience,
          scope: "read write",
          accessTokenFormat: settings.format,
          jwt: { sign: { alg: settings.algorithm } },
        }),
      },
    },
    scopes: ["openid", "offline_access", "read", "write"],
    ttl: {
      AccessToken: () => Number(settings.seconds),
      ClientCredentials: () => Number(settings.seconds),
    },
  });
  provider.on("grant.success", (context) => seen.grants.push(context.oidc.params.grant_type));
  provider.on("grant.error", (_, error) => {
    seen.grants.push(error.error);
    console.error(error.error_detail);
  });
  provider.on("registration_create.success", () => (seen.registrations += 1));
  return provider;
}

async function consent(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  seen.authorizations.push(params);
  if (settings.user === "nobody") {
    return provider.interactionFinished(request, response, { error: "access_denied" });
  }
  const grant = new provider.Grant({ accountId: settings.user, clientId: params.client_id });
  grants.push(grant);
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId: settings.user }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

let provider = newProvider();
server.on("request", (request, response) => {
  const url = new URL(request.url, issuer);
  if (url.pathname.startsWith("/interaction/")) return consent(request, response);
  if (!url.pathname.startsWith("/test/")) return provider.callback()(request, response);
  if (url.pathname === "/test/rotate") provider = newProvider();
  if (url.pathname === "/test/revoke") grants.forEach((grant) => grant.destroy());
  Object.assign(settings, Object.fromEntries(url.searchParams));
  response.end(JSON.stringify({ ...settings, ...seen }));
});
console.log(`listening on ${issuer}`);
