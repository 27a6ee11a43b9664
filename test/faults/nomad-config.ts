// The denylist stops the cloud metadata probes, and the allowlist keeps Nomad away from Docker.
export const NOMAD_CLIENT = `
  client {
    enabled           = true
    network_interface = "eth0"
    cpu_total_compute = 2000
    options = {
      "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
      "driver.allowlist"     = "raw_exec"
    }
  }
  plugin "raw_exec" {
    config { enabled = true, no_cgroups = true }
  }`;
