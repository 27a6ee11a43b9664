export const TSAGENT_VERSION = "0.1.0";

/**
 * What we report wherever Consul's version is expected. It stays a plain x.y.z: servers from 1.16 register no
 * node without one, and Nomad places no job below 1.8.0 and reads "ent" in a suffix as Enterprise.
 */
export const CONSUL_VERSION = "1.16.4";
/** The day of that release. */
export const CONSUL_BUILD_DATE = "2023-12-12T00:00:00Z";
