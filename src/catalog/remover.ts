import type { Tokens } from "../acl/tokens.js";
import { isRefusal, means } from "../rpc/server-errors.js";
import type { TsagentError } from "../runtime/errors.js";
import type { Item } from "./backlog.js";
import type { RemoteState } from "./compare.js";
import type { CheckEntry, ServiceEntry } from "./entries.js";
import type { Write } from "./write-plan.js";

export type Deregister = (target: {
  ServiceID?: string;
  CheckID?: string;
  Token: string;
}) => Promise<unknown>;

const fold = (id: string): string => id.toLowerCase();

/**
 * Takes entries out of the catalog. To know what goes with a service, and what stands in the way of a write, it
 * remembers what we last wrote or read there. Its keys are in lower case, because the catalog ignores case in IDs.
 */
export class Remover {
  readonly #deregister: Deregister;
  readonly #tokens: Tokens;
  /** The name under which each service is listed, and the token that wrote it. */
  readonly #services = new Map<string, { name: string; token?: string }>();
  /** The ID of the service under which each check is listed. */
  readonly #checkOwners = new Map<string, string>();
  /** Services that are still registered here, but that we took out after a refused write. */
  readonly #takenOut = new Set<string>();

  constructor(deregister: Deregister, tokens: Tokens) {
    this.#deregister = deregister;
    this.#tokens = tokens;
  }

  /** What a read lacks is not forgotten, because ACLs may only have hidden it. */
  noteRead({ services, checks }: RemoteState): void {
    for (const service of services.values()) this.#noteService(service);
    for (const check of checks.values()) this.#noteCheck(check);
  }

  noteWritten({ service, checks, token }: Write): void {
    if (service) this.#noteService(service, token);
    for (const check of checks) this.#noteCheck(check);
  }

  forget({ kind, id }: Item): void {
    if (kind === "check") return void this.#checkOwners.delete(fold(id));
    this.#services.delete(fold(id));
    this.#takenOut.delete(fold(id));
  }

  /** Whether the catalog has the check under another service, from which it has moved here. */
  isListedElsewhere(checkId: string, serviceId: string): boolean {
    return (this.#checkOwners.get(fold(checkId)) ?? fold(serviceId)) !== fold(serviceId);
  }

  /** Resolves to the last refusal, if every token was refused. */
  async remove(item: Item, ownToken: string | undefined): Promise<TsagentError | undefined> {
    // Without an ID the servers would remove the whole node.
    if (item.id === "") return undefined;
    const isService = item.kind === "service";
    // The agent's token first, because a service's own is often revoked when the service ends.
    const tokens = new Set([this.#tokens.forAgent(), this.#tokens.forRegistration(ownToken, "config")]);
    const writtenWith = isService ? this.#services.get(fold(item.id))?.token : undefined;
    if (writtenWith !== undefined) tokens.add(writtenWith);

    let refusal: TsagentError | undefined;
    for (const Token of tokens) {
      try {
        await this.#deregister(isService ? { ServiceID: item.id, Token } : { CheckID: item.id, Token });
      } catch (error) {
        if (isRefusal(error)) {
          refusal = error;
          continue;
        }
        if (!means(error, "entry is already gone")) throw error;
      }
      this.forget(item);
      return undefined;
    }
    return refusal;
  }

  /** Unlists a service whose write was refused. Resolves to whether this call did so. */
  async takeOut(serviceId: string, token: string): Promise<boolean> {
    if (this.#takenOut.has(fold(serviceId))) return false;
    const refusal = await this.remove({ kind: "service", id: serviceId }, token);
    if (!refusal) this.#takenOut.add(fold(serviceId));
    return !refusal;
  }

  /**
   * Removes what may have caused a write's refusal, and is out of date in any case: the service under its old
   * name, or a check under its old service. Resolves to whether there was any, so that the write may now succeed.
   */
  async removeOutdated({ service, checks, token }: Write, refusal: TsagentError): Promise<boolean> {
    let removedAny = false;
    if (service) {
      const listedName = this.#services.get(fold(service.ID))?.name ?? service.Service;
      const isRenamed = listedName !== service.Service || means(refusal, "service ID has another name");
      removedAny = isRenamed && (await this.takeOut(service.ID, token));
    }
    for (const { CheckID: id, ServiceID } of checks) {
      if (!this.isListedElsewhere(id, ServiceID)) continue;
      const refused = await this.remove({ kind: "check", id }, token);
      removedAny ||= !refused;
    }
    return removedAny;
  }

  #noteService({ ID, Service: name }: Pick<ServiceEntry, "ID" | "Service">, token?: string): void {
    const id = fold(ID);
    this.#services.set(id, { name, token: token ?? this.#services.get(id)?.token });
    this.#takenOut.delete(id);
  }

  #noteCheck({ CheckID, ServiceID }: Pick<CheckEntry, "CheckID" | "ServiceID">): void {
    this.#checkOwners.set(fold(CheckID), fold(ServiceID));
  }
}
