/** TLS towards the servers. Files are PEM. */
export interface TlsSettings {
  caFile?: string;
  caPath?: string;
  certFile?: string;
  keyFile?: string;
  /** Speak TLS to every server, never plaintext. Default: true if there is a CA. */
  verifyOutgoing?: boolean;
  /** Require the name `server.<datacenter>.<domain>`. True implies `verifyOutgoing`. Default: as that. */
  verifyServerHostname?: boolean;
  minVersion?: "TLSv1.2" | "TLSv1.3";
  /** The cipher suites of TLS 1.2, as OpenSSL lists them. Default: Node's. */
  ciphers?: string;
  /** Get the client certificate from the servers. Implies `verifyOutgoing`. */
  autoEncrypt?: { dnsSans?: string[]; ipSans?: string[] };
}
