# Settings of the batch provider: infosys provide batch --config conf/batch.yaml
# Only `system` is required. The same keys can be under `batch:` in the node's file. See docs/batch.md.

system: slurm              # slurm, torque, openpbs, lsf, htcondor or gridengine
host: ce.example.org       # used in IDs; the default is the full name of this host
site: EXAMPLE-SITE         # the site's name in the grid; the default is the domain of the host

# The services through which grid jobs reach the batch system. GLUE 1.3 shows only the first.
endpoints:
  - kind: arc              # gram (the default), cream, arc or htcondor-ce
    url: https://ce.example.org:443/arex
    version: 7.0.0

# Each VO with its groups, users or Slurm accounts. * and ? are wildcards, and the first match applies.
# A group that is named like the VO need not be listed. Without this key, every shared group is a VO.
vos:
  /atlas/Role=production: [atlasprd]
  atlas: [atlas*]
  cms: [cms, cmsprd]
  dteam:

# Queues are discovered. List one to extend or override what the batch system reports.
queues:
  dteam.sdj:
    vos: [dteam]
    reserved_slots_per_node: 2   # slots that only this queue may use; not needed with Maui
    max_cpu_seconds: 600
    max_wall_seconds: 1800       # also default_wall_seconds, max_running_jobs and max_total_jobs
  maintenance:
    publish: false

# All worker nodes. The default is what the batch system reports, or else the value on this host.
workers:
  platform: x86_64         # also cpu_vendor, cpu_model and gpu_model
  os_name: AlmaLinux
  os_version: 9.4
  inbound: false           # whether a job accepts connections from outside
  outbound: true

benchmarks:                # per logical CPU; also hepscore23, specint2000 and specfp2000
  hep-spec06: 12.5

# Overrides for some nodes. The first type that matches a node applies.
# node_types:
#   genoa:
#     nodes: ["wn[101-180]", "gpu*"]
#     cpu_model: AMD EPYC 9654   # also cpu_vendor, gpu_model, platform, os_name and os_version
#     benchmarks: {hepscore23: 22.5}

# downtime:
#   - start: 2027-03-01 08:00 UTC
#     end: 2027-03-01 17:00 UTC
#     drain_from: 2027-02-27 08:00 UTC   # accept no jobs from this time
#     reason: Upgrade of the file system
#     queues: [gpu]                      # or endpoints: [arc]; with neither, the whole service

tags:
  - VO-atlas-offline
  - MPI-START

close_storage:             # the first is the default
  - id: se.example.org
    local_path: /grid
    remote_path: /dpm/example.org/home

# publish: [glue2, glue1, mds]
# accelerator_entries: true   # false omits the GLUE 2.1 classes, which EGI's glue-validator rejects
# timeout_seconds: 15         # for all commands together; keep it below the server's limit for the provider
# path: [/opt/slurm/bin]      # searched for the commands before PATH
# environment: {SLURM_CONF: /etc/slurm/slurm.conf}   # variables for the commands

# A node that has a `batch:` section sets these itself.
# layout: bdii                # GLUE 1.3 under Mds-Vo-name=resource; gris: under the GRIS; both
# gris_name: local            # the Mds-Vo-name of the GRIS
# ldap_port: 2170             # the port in GlueInformationServiceURL
# state_file: /var/lib/infosys/batch.json

# maintenance_drain_seconds: 0   # Slurm: publish `draining` this long before a maintenance reservation
# default_memory_mib: 2000       # HTCondor: the memory of a job that requests none
# gpu_resource: gpu              # Grid Engine: the consumable that counts GPUs
# maui: true                     # Torque: query Maui; the default is true if `diagnose` is on the path
# brief_listing: false           # Torque: read the plain qstat table, which has no slots, groups or times
