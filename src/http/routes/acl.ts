import type { TokenKind } from "../../acl/tokens.js";
import { text } from "../../input/shape.js";

import { agentWrite, demandAclsEnabled, noSuchToken } from "../access.js";
import { struct, tenant, textMap } from "../messages/bodies.js";
import { forward, read } from "../reads/forward.js";
import { EMPTY, HttpError } from "../messages/reply.js";
import type { ApiRequest } from "../messages/request.js";
import { type Api, guarded, usualBody } from "../route.js";
import { tokenJson } from "../messages/acl-items.js";

/** Null for the replication token, which only servers use and which a client accepts all the same. */
const TOKEN_KINDS = new Map<string, TokenKind | null>([
  ["default", "default"],
  ["acl_token", "default"],
  ["agent", "agent"],
  ["acl_agent_token", "agent"],
  ["agent_recovery", "recovery"],
  ["agent_master", "recovery"],
  ["acl_agent_master_token", "recovery"],
  ["config_file_service_registration", "registration"],
  ["dns", "dns"],
  ["replication", null],
  ["acl_replication_token", null],
]);

const tokenBody = struct({ Token: text });
const login = struct({ AuthMethod: text, BearerToken: text, Meta: textMap, ...tenant });

const effectiveToken = ({ agent }: Api, request: ApiRequest): string =>
  request.token ?? agent.tokens.get("default");

export const aclRoutes = guarded(demandAclsEnabled, [
  {
    method: "PUT",
    path: "/v1/agent/token/*",
    access: agentWrite,
    maxBodyBytes: usualBody,
    async handle({ agent }, request) {
      const { Token = "" } = request.body(tokenBody);
      const kind = TOKEN_KINDS.get(request.argument);
      // The name is not echoed: a common slip is to put the token itself there.
      if (kind === undefined)
        throw new HttpError(404, `Unknown kind of token: use ${[...TOKEN_KINDS.keys()].join(", ")}`);
      if (kind !== null) await agent.tokens.set(kind, Token);
      agent.context.log.info({ kind: request.argument }, "updated one of the agent's ACL tokens");
      return EMPTY;
    },
  },
  {
    method: "GET",
    path: "/v1/acl/token/self",
    access: "servers",
    async handle(api, request) {
      const args = { TokenID: effectiveToken(api, request), TokenIDType: "secret" as const };
      const { result, headers } = await read(api, request, "ACL.TokenRead", args);
      if (!result.Token) throw noSuchToken();
      return { headers, json: tokenJson(result.Token) };
    },
  },
  {
    method: "POST",
    path: "/v1/acl/login",
    access: "servers",
    maxBodyBytes: usualBody,
    // The servers refuse a login that carries a token, the default one included.
    handle: async (api, request) => ({
      json: tokenJson(await forward(api, request, "ACL.Login", { Auth: request.body(login), Token: "" })),
    }),
  },
  {
    method: "POST",
    path: "/v1/acl/logout",
    access: "servers",
    async handle(api, request) {
      if (effectiveToken(api, request) === "") throw new HttpError(401, "Supplied token does not exist");
      await forward(api, request, "ACL.Logout", {});
      return { json: true };
    },
  },
]);
