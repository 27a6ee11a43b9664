# One run of tsagent bench on several machines:
#   nomad job run -var join=consul.internal -var run=monday -var generators=4 -var nodes=320 bench.nomad.hcl
# Each allocation ends with the same report, in its log and in alloc/report.json and alloc/report.html.

variable "join" {
  description = "An address in the pool to put under load"
  type        = string
}

variable "run" {
  description = "The name under which the generators meet"
  type        = string
}

variable "generators" {
  type    = number
  default = 2
}

variable "nodes" {
  description = "Over all generators"
  type        = number
  default     = 100
}

variable "flags" {
  description = "Any other flags of tsagent bench"
  type        = list(string)
  default     = ["--duration", "5m"]
}

variable "tsagent" {
  description = "Where tsagent is on each machine"
  type        = string
  default     = "/usr/local/bin/tsagent"
}

variable "cpu" {
  description = "In MHz. A generator should have a core to itself"
  type        = number
  default     = 2000
}

job "tsagent-bench" {
  type = "batch"

  # Every member of the pool must reach the nodes' gossip ports, so they use the machine's own network.
  constraint {
    operator = "distinct_hosts"
    value    = "true"
  }

  group "generator" {
    count = var.generators

    # A generator that started again would find its run already failed.
    restart {
      attempts = 0
      mode     = "fail"
    }
    reschedule {
      attempts  = 0
      unlimited = false
    }

    task "bench" {
      driver = "raw_exec"

      # Time for every node to leave the pool when the job is stopped.
      kill_timeout = "30s"

      config {
        command = var.tsagent
        args = concat(
          ["bench", var.join, "--run", var.run, "--generators", "${var.generators}", "--nodes", "${var.nodes}"],
          ["--json", "${NOMAD_ALLOC_DIR}/report.json", "--chart", "${NOMAD_ALLOC_DIR}/report.html"],
          var.flags,
        )
      }

      resources {
        cpu    = var.cpu
        memory = 512
      }
    }
  }
}
