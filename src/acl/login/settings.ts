/** Getting the default token from one of Consul's auth methods. */
export interface LoginSettings {
  method?: string;
  /** Holds the JWT, and is read afresh for each login. */
  bearerFile?: string;
  /** The servers' HTTPS API, for when their RPC port wants a certificate that we get only with a token. */
  address?: string;
}
