// A real issuer on loopback. Usage: issuer.mjs PORT CONSOLE_URL. Any password signs in any name.

import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const { default: Provider } = createRequire(`${process.env.INTEROP_NODE_FOLDER}/`)("oidc-provider");
const [port, consoleUrl] = process.argv.slice(2);
const rolesOf = (name) => ({ roles: [name === "kim" ? "leads" : "staff"], groups: [name === "kim" ? "dba" : "dev"] });
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  clients: [{ client_id: "console", client_secret: "a secret+/", redirect_uris: [`${consoleUrl}/oauth/callback`] }],
  scopes: ["openid", "offline_access", "mcp"],
  claims: { openid: ["sub", "roles", "groups"] },
  conformIdTokenClaims: false,
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, ...rolesOf(accountId) }) }),
  extraTokenClaims: (_, token) => rolesOf(token.accountId),
  rotateRefreshToken: true,
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      // The protected server's tokens are short, so that the test sees them renewed.
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: "mcp",
        accessTokenFormat: "jwt",
        accessTokenTTL: audience.startsWith(consoleUrl) ? 600 : 6,
      }),
    },
  },
});

// Its development pages load a font from the web.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/, "");
  if (context.path === "/favicon.ico") context.status = 204;
});
provider.listen(Number(port), "127.0.0.1");
