// The core knows which setting would mend a failure, but not what the user calls it: a flag, or a library option.
import { type ErrorCode, messageOf, TsagentError } from "./errors.js";

/** The settings that the core's messages mention, by their keys in a config file. */
export type SettingKey =
  | "node_name"
  | "node_id"
  | "datacenter"
  | "bind_addr"
  | "advertise_addr"
  | "encrypt"
  | "serf_lan_allowed_cidrs"
  | "enable_local_script_checks"
  | "ports.serf_lan"
  | "ports.http"
  | "ports.https"
  | "ports.dns"
  | TlsFileKey
  | `https:${TlsFileKey | "verify_incoming"}`
  | "verify_outgoing"
  | "verify_server_hostname"
  | "tls_min_version"
  | "auto_encrypt"
  | "auto_config"
  | "auto_config.intro_token_file"
  | "auto_config.server_addresses"
  | "tsagent.login.method"
  | "tsagent.login.bearer_file"
  | "tsagent.login.address";

/** A config file may give these once for both uses, so `https:` marks the use for our own API, and is not shown. */
export type TlsFileKey = "ca_file" | "ca_path" | "cert_file" | "key_file";

/** How a front end spells a setting for its users. */
export type SettingNamer = (key: SettingKey) => string;

export const asConfigKey: SettingNamer = (key) => key.replace("https:", "");

/** A message in pieces: text, and the settings that it mentions. */
export type Phrase = readonly (string | { readonly setting: SettingKey })[];

export function setting(key: SettingKey): Phrase {
  return [{ setting: key }];
}

/** A template tag. An error that is put into it brings its message, with the settings that it mentions. */
export function phrase(texts: TemplateStringsArray, ...values: (string | number | Phrase | Error)[]): Phrase {
  return texts.flatMap((text, index) => [text, ...piecesOf(values[index] ?? "")]);
}

/** An error whose message mentions settings. `message` has their config keys, and `explain` a front end's names. */
export class SettingError extends TsagentError {
  readonly #pieces: Phrase;

  constructor(code: ErrorCode, pieces: Phrase, options?: { cause?: unknown }) {
    super(code, spell(pieces, asConfigKey), options);
    this.#pieces = pieces;
  }

  get pieces(): Phrase {
    return this.#pieces;
  }
}

/** The message of any error, in the words of one front end. */
export function explain(error: unknown, nameSetting: SettingNamer): string {
  return error instanceof SettingError ? spell(error.pieces, nameSetting) : messageOf(error);
}

function piecesOf(value: string | number | Phrase | Error): Phrase {
  if (value instanceof SettingError) return value.pieces;
  return Array.isArray(value) ? value : [messageOf(value)];
}

export function spell(pieces: Phrase, nameSetting: SettingNamer): string {
  return pieces.map((piece) => (typeof piece === "string" ? piece : nameSetting(piece.setting))).join("");
}
